"""Saving on file systems that lack something, as other users, and around a fork."""

import ctypes
import errno
import gc
import os
import platform
import signal
import struct
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import pytest

import tensorwire as tw
from support import beside

pytestmark = [
    pytest.mark.skipif(platform.system() != "Linux", reason="needs fork and seccomp"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

# The system calls of x86-64.
OPEN, CLOSE, FLOCK, FCHMOD, FCHOWN, OPENAT, RENAMES = 2, 3, 73, 91, 93, 257, (82, 264, 316)
NOBODY = 65534


def in_child(action):
    """Runs `action` in a forked child, and gives its exit code: 0 unless it raised or hung."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.alarm(20)
        action()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def refused(kind, call):
    with pytest.raises(kind):
        call()


def deny(call, code, argument=0, mask=0, value=0):
    """Makes a system call fail in this process, if the masked bits of its argument are `value`."""
    load, conjoin, jump_unless, give = 0x20, 0x54, 0x15, 0x06
    steps = [
        *((load, 0, 0), (jump_unless, 4, call)),
        *((load, 0, 16 + 8 * argument), (conjoin, 0, mask), (jump_unless, 1, value)),
        *((give, 0, 0x0005_0000 + code), (give, 0, 0x7FFF_0000)),
    ]
    program = b"".join(struct.pack("HxBI", *step) for step in steps)
    header = struct.pack("HP", len(steps), ctypes.cast(program, ctypes.c_void_p).value)
    prctl, no_new_privileges, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert (prctl(no_new_privileges, 1, 0, 0, 0), prctl(set_seccomp, 2, header)) == (0, 0)


@pytest.fixture
def on_mount():
    """Runs a function in a child to which the file system has no nameless files, as NFS has not."""
    if platform.machine() != "x86_64":
        pytest.skip("knows only the system calls of x86-64")

    def run(action):
        def restricted():
            for call, flags in [(OPEN, 1), (OPENAT, 2)]:
                deny(call, errno.EOPNOTSUPP, flags, os.O_TMPFILE, os.O_TMPFILE)
            action()

        return in_child(restricted)

    return run


@pytest.fixture
def shared_path():
    """A path that other users can reach, for a test that must be root to become them."""
    if os.geteuid() != 0 and os.environ.get("CI") != "true":
        pytest.skip("only root can be other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder, "state.twr")


def access(path):
    found = path.stat()
    return found.st_uid, found.st_gid, found.st_mode & 0o777


def test_without_rename_the_error_names_the_way_that_works(path, on_mount):
    def save():
        for call in RENAMES:
            deny(call, errno.ENOSYS)
        with pytest.raises(OSError, match="atomic=False") as caught:
            tw.save("new", path)
        assert (caught.value.errno, tw.load(path)) == (errno.ENOSYS, "old")
        tw.save("new", path, atomic=False)

    tw.save("old", path)
    assert on_mount(save) == 0
    assert (tw.load(path), os.listdir(path.parent)) == ("new", [path.name])


def test_without_chmod_a_private_file_stays_private(path, on_mount):
    def save():
        deny(FCHMOD, errno.EPERM)
        deny(FCHOWN, errno.EPERM)
        tw.save("new", path)

    path.touch(0o600)
    assert on_mount(save) == 0
    assert (tw.load(path), access(path)[2]) == ("new", 0o600)


@pytest.mark.parametrize("atomic", [True, False])
def test_an_error_from_close_fails_the_save(path, on_mount, atomic):
    def save():
        os.close(descriptor := os.open(os.devnull, os.O_RDONLY))
        writer = tw.Writer(path, sync=False, atomic=atomic)
        deny(CLOSE, errno.EDQUOT, 0, 0xFFFF, descriptor)
        with pytest.raises(OSError, match="quota"):
            writer.finish()

    tw.save("old", path)
    assert on_mount(save) == 0
    assert os.listdir(path.parent) == [path.name]
    assert not atomic or tw.load(path) == "old"


def test_a_later_save_sweeps_what_the_dead_left_and_spares_the_living(path, on_mount):
    def die():
        writer = tw.Writer(path.with_name("other"))
        writer.write(np.ones(1 << 18))
        os.kill(os.getpid(), signal.SIGKILL)

    def save():
        # As on a mount whose locks all succeed.
        deny(FLOCK, 0)
        with tw.Writer(path) as living:
            tw.save("meanwhile", path)
            living.write("last")

    recent, stale = (path.with_name(f".tensorwire-elsewhere-{n}-0.tmp") for n in (1, 2))
    assert on_mount(die) == -signal.SIGKILL
    assert len(os.listdir(path.parent)) == 1
    recent.touch()
    stale.touch()
    os.utime(stale, (0, time.time() - 86400))
    assert on_mount(save) == 0
    assert (tw.load(path), set(path.parent.iterdir())) == (["last"], {path, recent})


def test_a_failed_save_leaves_nothing_while_its_traceback_lives(path, on_mount):
    def save():
        with pytest.raises(tw.TornCompositeError) as caught, tw.Writer(path) as writer:
            writer.open_group()
        assert caught.tb and not os.listdir(path.parent)

    assert on_mount(save) == 0


@pytest.mark.parametrize("make", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_a_descriptors_holder_gets_the_stream(tmp_path, make):
    with make(dir=tmp_path) as file:
        os.pwrite(file.fileno(), bytes(9999), 0)
        before = os.listdir(tmp_path)
        tw.save([1], f"/dev/fd/{file.fileno()}")
        assert (tw.loads(file.read()), os.listdir(tmp_path)) == ([1], before)


@pytest.mark.parametrize("atomic", [True, False])
def test_a_file_keeps_its_owner_and_its_protection(shared_path, atomic):
    def as_nobody(groups, action):
        return in_child(
            lambda: (os.setgroups(groups), os.setgid(NOBODY), os.setuid(NOBODY), action())
        )

    def save():
        tw.save("new", shared_path, atomic=atomic)

    tw.save("old", shared_path)
    os.chown(shared_path, 1234, 4321)
    shared_path.chmod(0o664)
    assert as_nobody([], lambda: refused(PermissionError, save)) == 0
    assert tw.load(shared_path) == "old"
    save()
    assert access(shared_path) == (1234, 4321, 0o664)
    assert as_nobody([4321], save) == 0
    assert access(shared_path) == (NOBODY, 4321, 0o664)
    assert as_nobody([], save) == 0
    assert access(shared_path) == (NOBODY, NOBODY, 0o644)


def test_a_file_keeps_its_access_control_list(path):
    entries = [(0x01, 6, -1), (0x02, 6, 1234), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    path.touch()
    try:
        os.setxattr(path, "system.posix_acl_access", listed)
    except OSError:
        pytest.skip("the file system has no access control lists")
    tw.save(1, path)
    assert os.getxattr(path, "system.posix_acl_access") == listed


@pytest.mark.parametrize("url", ["hdfs://host/key", Path("gs://bucket/key"), b"other://host"])
def test_a_url_is_not_taken_for_a_path(url, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    tw.save(1, path)
    for call in (tw.load, tw.open, tw.verify, tw.Writer, lambda url: tw.recover(path, url)):
        with pytest.raises(tw.UnsupportedError, match="URL"):
            call(url)


def test_a_writer_that_is_dropped_unfinished_warns(path):
    with pytest.warns(ResourceWarning, match="finish"):
        tw.Writer(path).write(1)
    assert not os.listdir(path.parent)


def test_a_forked_child_cannot_touch_its_parents_streams(path, link, on_mount):
    def meddle(streams):
        *writers, reader = streams
        for writer in writers:
            for call in (writer.ping, writer.finish, writer.abort):
                refused(tw.MisuseError, call)
            writer.__exit__(SystemExit, SystemExit(), None)
        refused(tw.MisuseError, reader.read)
        streams.clear()
        del writers, writer, reader, call
        gc.collect()

    def parent():
        streams = [tw.Writer(path), tw.Writer(link[0]), tw.Reader(link[1])]
        streams[0].write(1)
        streams[1].write(1)
        assert in_child(lambda: meddle(streams)) == 0
        for writer in streams[:2]:
            writer.write(2)
            writer.finish()
        assert tw.load(path) == list(streams[2]) == [1, 2]

    assert on_mount(parent) == 0


def test_a_child_does_not_wait_for_a_lock_that_its_parents_thread_held(link):
    writer = tw.Writer(link[0])
    with beside(writer.write, np.ones(1 << 20)):
        reader = tw.Reader(link[1])
        assert reader.metadata == {}
        assert in_child(lambda: refused(tw.MisuseError, writer.ping)) == 0
        reader.read()
    writer.finish()
