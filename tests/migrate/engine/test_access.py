"""A run changes nobody's access to a file, shuts out other runs, and prints only text."""

import json
import os
import shutil
import struct
import subprocess
import sys

import pytest

from tests.migrate.support import run, write_tree
from tests.migrate.test_engine import NEW, OLD, command
from unilab_migrate.engine.lock import exclusive

ACL = "system.posix_acl_access"
# user::rw- user:12345:rw- group::--- mask::rw- other::---, as Linux stores it. The mode shows the
# mask in the group's place, so without the ACL the group could read and write.
ENTRIES = [(0x01, 6, -1), (0x02, 6, 12345), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
ONE_GUEST = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)


def set_acl(path, name):
    try:
        os.setxattr(path, name, ONE_GUEST)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX ACLs")


def test_an_acl_survives_a_run_and_its_undo(tmp_path):
    write_tree(tmp_path, {"a.py": OLD})
    set_acl(tmp_path / "a.py", ACL)
    for verb, text in (("codemod", NEW), ("undo", OLD)):
        run(verb, tmp_path)
        assert (tmp_path / "a.py").read_text() == text
        assert os.getxattr(tmp_path / "a.py", ACL) == ONE_GUEST


def test_a_folder_s_default_acl_is_not_gained(tmp_path):
    write_tree(tmp_path, {"sub/a.py": OLD})
    set_acl(tmp_path / "sub", "system.posix_acl_default")
    run("codemod", tmp_path)
    assert (tmp_path / "sub/a.py").read_text() == NEW
    assert ACL not in os.listxattr(tmp_path / "sub/a.py")


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root")
def test_a_file_whose_group_cannot_be_kept_is_left(tmp_path):
    write_tree(tmp_path, {"a.py": OLD})
    os.chown(tmp_path / "a.py", -1, 12345)
    (tmp_path / "a.py").chmod(0o640)
    unprivileged = ["setpriv", "--bounding-set=-chown", sys.executable, "-m", "unilab_migrate"]
    result = subprocess.run([*unprivileged, "codemod", tmp_path], capture_output=True, text=True)
    assert "not in its group" in result.stdout
    assert (tmp_path / "a.py").read_text() == OLD


@pytest.mark.parametrize(
    ("held", "asked", "status"), [(".", "x/y", 2), ("x/y", ".", 2), ("x/y", "x/z", 0)]
)
def test_a_folder_and_its_subfolder_lock_each_other_out(tmp_path, held, asked, status):
    write_tree(tmp_path, {"x/y/a.py": OLD, "x/z/a.py": OLD})
    with exclusive([tmp_path / held]):
        assert command("codemod", tmp_path / asked).returncode == status


@pytest.mark.parametrize(
    "name", ["::error x.py", "  ::add-mask::x.py", "##[error].py", "##vso[x].py"]
)
def test_no_file_name_is_a_ci_runner_s_command(tmp_path, name):
    write_tree(tmp_path, {name: OLD})
    as_json = run("codemod", tmp_path, "--check", "--output-format=json").stdout
    assert json.loads(as_json)["changed"] == [name]
    output = as_json + run("codemod", tmp_path).stdout
    (tmp_path / name).write_text("edited = 1\n")
    for line in (output + run("undo", tmp_path).stdout).splitlines():
        assert not line.lstrip().startswith("::")
        assert "##[" not in line
        assert "##vso[" not in line
