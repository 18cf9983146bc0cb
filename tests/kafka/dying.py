"""`python dying.py SIGNAL STEP run CONFIG`: a worker that signals itself in its first commit of results."""

import signal
import sys

from transom.cli.main import main
from transom.log.kafka.producers import KafkaWriter
from transom.runtime import session
from transom.state.rocks import RocksStore

STEPS = {
    "begin": (KafkaWriter, "begin"),
    "offsets": (KafkaWriter, "send_offsets"),
    "commit": (KafkaWriter, "commit"),
    "store": (RocksStore, "write"),
}


def arm(number, step):
    """The signal comes just before that step, or for `after` when the commit is complete."""
    real_commit = session.commit

    def commit(writer, member, store, writes, *rest):
        if not any(write.topic.endswith("-out") for write in writes):
            return real_commit(writer, member, store, writes, *rest)
        session.commit = real_commit
        if step == "after":
            real_commit(writer, member, store, writes, *rest)
            return signal.raise_signal(number)
        owner, name = STEPS[step]
        real_step = getattr(owner, name)

        def signalled(*arguments):
            setattr(owner, name, real_step)
            writer._producer.flush()  # the broker has all that was sent so far
            # To this thread: after a signal to the process, it may run on until another thread takes it.
            signal.raise_signal(number)
            return real_step(*arguments)

        setattr(owner, name, signalled)
        return real_commit(writer, member, store, writes, *rest)

    session.commit = commit


if __name__ == "__main__":
    arm(signal.Signals[sys.argv.pop(1)], sys.argv.pop(1))
    main()
