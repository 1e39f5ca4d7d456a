"""The tools with which edits make nodes and connect them."""
