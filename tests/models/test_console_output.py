"""Collecting what torch prints affects only the thread that asks for it, and leaves nothing behind."""

import logging
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from workbench.logs import logger
from workbench.models.console_output import collected_output


def process_state():
    return sys.stdout, sys.stderr, warnings.showwarning, list(warnings.filters)


def warn():
    warnings.warn("careful", stacklevel=1)


@pytest.mark.parametrize("leaving_order", [("first", "second"), ("second", "first")])
def test_two_threads_may_leave_in_either_order(leaving_order, capsys):
    before = process_state()
    entered = threading.Semaphore(0)
    may_leave = {name: threading.Event() for name in leaving_order}

    def collect(name):
        with collected_output() as log:
            entered.release()
            assert may_leave[name].wait(30)
            print(name)
        return log.getvalue()

    with ThreadPoolExecutor(2) as pool:
        results = {}
        for name in ("first", "second"):
            results[name] = pool.submit(collect, name)
            assert entered.acquire(timeout=30)
        print("not collected")
        for name in leaving_order:
            may_leave[name].set()
            assert results[name].result() == f"{name}\n"
    assert process_state() == before
    assert capsys.readouterr() == ("not collected\n", "")


def test_an_error_restores_the_originals():
    before = process_state()
    with pytest.raises(KeyError), collected_output(), collected_output():
        raise KeyError
    assert process_state() == before


def test_an_inner_block_has_its_own_log_and_gets_a_warning_again():
    with collected_output() as outer:
        warn()
        with collected_output() as inner:
            warn()
        print("afterwards")
    assert inner.getvalue().count("UserWarning: careful") == outer.getvalue().count("UserWarning: careful") == 1
    assert "afterwards" in outer.getvalue()
    assert "afterwards" not in inner.getvalue()


def test_the_workbenchs_own_log_stays_visible(caplog):
    with caplog.at_level(logging.DEBUG, logger.name), collected_output() as log:
        logger.debug("ours")
        logging.getLogger("some_library").warning("theirs")
    assert caplog.messages == ["ours"]
    assert "some_library: theirs" in log.getvalue()
    assert "ours" not in log.getvalue()
