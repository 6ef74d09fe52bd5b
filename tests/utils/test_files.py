import pytest

from hmead.utils.files import write_atomically


def test_write_atomically_follows_symlink_and_keeps_permissions(tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    with write_atomically(link) as path:
        path.write_text("new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")
    assert target.stat().st_mode & 0o777 == 0o600


def test_write_atomically_discards_partial_file(tmp_path):
    def write_partially():
        with write_atomically(tmp_path / "table.csv") as path:
            path.write_text("partial")
            raise KeyboardInterrupt

    (tmp_path / "table.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_partially()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
