import itertools
import subprocess
import sys

import pytest

from crowdzoo._util.pipeline import ahead

# Python takes a signal on entering a function and after a call, which is where a profiler is told.
INTERRUPTED_EVERYWHERE = """
import itertools, sys
from crowdzoo._util.pipeline import ahead

for moment in itertools.count():
    countdown = itertools.count(moment, -1)

    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and next(countdown) == 0:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        list(ahead(abs, range(5), 2))
    except KeyboardInterrupt:
        continue
    finally:
        sys.setprofile(None)
    if next(countdown) > 0:
        break
print(moment)
"""

LEFT_UNFINISHED = """
import time
from crowdzoo._util.pipeline import ahead

def work(item):
    time.sleep(0.2 * item)
    print(item)

next(answers := ahead(work, range(9), 1))
"""


def printed_by(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60, check=True)
    return list(map(int, done.stdout.split()))


@pytest.mark.parametrize("threads", [1, 3, 20])
def test_answers_keep_their_order_and_a_failure_its_place(threads):
    answers = ahead(lambda item: 60 // item, [1, 2, 3, 4, 5, 0, 6], threads)
    assert list(itertools.islice(answers, 5)) == [60, 30, 20, 15, 12]
    with pytest.raises(ZeroDivisionError):
        next(answers)


def test_ctrl_c_at_any_moment_ends_the_work():
    assert printed_by(INTERRUPTED_EVERYWHERE)[0] > 20


def test_a_program_ends_only_after_the_work_that_it_began():
    assert printed_by(LEFT_UNFINISHED) == [0, 1]
