import pytest

from repro.environments.choice import EnvironmentChoice
from repro.environments.indexes.settings import Indexes, read_indexes
from repro.errors import ReproError

pytestmark = pytest.mark.usefixtures("no_settings")


def test_pips_file_and_variables_are_honoured(tmp_path, monkeypatch):
    text = "\ufeff[global]\r\nindex-url = https://a.example/simple\r\nextra_index_url =\r\n  https://b.example\r\n"
    (tmp_path / "pip.conf").write_text(text)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path} {tmp_path}/gone")
    indexes = read_indexes()
    assert (indexes.default, indexes.extra) == ("https://a.example/simple", ("https://b.example",))
    assert (indexes.folders, indexes.strategy) == ((tmp_path.as_uri(),), "unsafe-best-match")


def test_uvs_settings_win_over_pips_and_keep_the_first_index_rule(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(
        '[[tool.uv.index]]\nname = "in-house"\nurl = "https://a.example/simple"\n'
        '[[tool.uv.index]]\nurl = "https://b.example/simple"\nexplicit = true\n'
    )
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("UV_INDEX_IN_HOUSE_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_IN_HOUSE_PASSWORD", "p/w@")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://c.example/simple")
    indexes = read_indexes()
    assert (indexes.extra, indexes.strategy) == (("https://me:p%2Fw%40@a.example/simple",), "first-index")


def test_credentials_are_scrubbed_in_every_spelling_and_do_not_change_the_identity():
    indexes = Indexes(default="https://me:s%40cret@a.example/simple", extra=("https://t0ken@b.example",))
    assert indexes.scrub("https://me:s%40cret@a.example s@cret t0ken") == "https://a.example **** ****"
    assert (
        indexes.identity()
        == Indexes(default="https://a.example/simple", extra=("https://b.example",)).identity()
    )


def test_a_wheel_folder_that_does_not_exist_is_named():
    with pytest.raises(ReproError, match="wheeels is neither a folder"):
        read_indexes(folders=["wheeels"])


def test_options_that_are_shown_again_hold_no_credentials():
    target = EnvironmentChoice(
        index=["https://me:pw@a.example/simple"], find_links=["https://b.example/?sig=pw"], cpu=True
    )
    assert (
        " ".join(target.arguments())
        == "--index https://a.example/simple --find-links https://b.example/ --cpu"
    )
