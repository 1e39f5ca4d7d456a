import workbench as wb


class Fixed(wb.runners.Runner):
    """A runner that gives the same outputs every time."""

    label, inputs = "fixed values", ()

    def __init__(self, **outputs):
        self.outputs, self.runs = outputs, 0

    def run(self, inputs):
        self.runs += 1
        return self.outputs


def compare_arrays(reference, candidate, name="y", **options):
    return wb.compare(Fixed(**{name: reference}), Fixed(**{name: candidate}), inputs={}, **options)
