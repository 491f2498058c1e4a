import pytest

from streamfsm.profiles import FIELDS, load_profile


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# Nothing yet.\n"])
def test_an_empty_file_is_the_default_profile(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    mine, usual = load_profile(tmp_path / "mine.toml"), load_profile("default")
    assert [name for name in FIELDS if getattr(mine, name) != getattr(usual, name)] == ["name"]


def test_a_company_is_known_by_its_keys_variable():
    with pytest.raises(ValueError, match="Did you mean 'glm'"):
        load_profile("zai")
