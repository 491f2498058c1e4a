"""The configuration file, and the flags as its one-provider case."""

import pickle

import pytest

from streamfsm import Usage, load_profile
from streamfsm.core.urls import join_url
from streamfsm.gateway.config import one_provider
from streamfsm.recovery.target import request_headers
from streamfsm.server.config_file import load_config

ENVIRON = {
    "DEEPSEEK_API_KEY": "sk-profile",
    "ONE": " sk-one\n",
    "TWO": "sk-two",
    "ODD": "sk-é",
    "B": "Bearer t",
}
FILE = """\
attempts = 3
[providers.deepseek]
key_env = ["ONE", "TWO"]
[providers.local]
url = "http://127.0.0.1:8080/v1"
profile = "llama-cpp"

[models.strong]
use = ["deepseek/deepseek-v4-pro", "local/org/coder"]
price = { input = 0.4, output = 0.9 }
[models.cheap]
use = ["local/org/coder"]
context_window = 32768

[routes]
"*haiku*" = "cheap"
"*" = "strong"
"""
PROVIDER = '[providers.p]\nurl = "http://127.0.0.1:1/v1"\n'
MODEL = '[models.m]\nuse = "p/x"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "streamfsm.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, ENVIRON)

    return load


def described(targets):
    return [(t.name, t.model, t.key, t.url, t.dialect, t.profile.name) for t in targets]


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: text.encode("utf-16"),
        "\ufeff{}".format,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        str.strip,
        "version = 1\n{}".format,
    ],
)
def test_a_file_gives_a_target_for_each_key_in_order(load, save):
    config = pickle.loads(pickle.dumps(load(save(FILE))))
    url = load_profile("deepseek").url
    assert described(config.find("strong")) == [
        ("deepseek", "deepseek-v4-pro", "sk-one", url, "chat", "deepseek"),
        ("deepseek", "deepseek-v4-pro", "sk-two", url, "chat", "deepseek"),
        ("local", "org/coder", None, "http://127.0.0.1:8080/v1", "chat", "llama-cpp"),
    ]
    assert (config.attempts, config.secrets, config.variables) == (3, {"sk-one", "sk-two"}, {"ONE", "TWO"})
    assert config.find("strong")[0].price.of(Usage(1_000_000, 2_000_000)) == pytest.approx(2.2)
    assert "sk-" not in repr([config, config.targets])


def test_a_name_is_a_model_or_takes_the_first_route_that_matches(load):
    config = load(FILE)
    assert config.find("cheap") == config.find("claude-haiku-4") == config.models["cheap"]
    assert config.find("gpt-5") == config.find("") == config.models["strong"]
    assert load(PROVIDER + MODEL).find("gpt-5") == ()


def test_a_model_overrides_its_provider_which_overrides_its_profile(load):
    config = load(
        f"{PROVIDER}images = false\ncontext_window = 100\n"
        f"{PROVIDER.replace('.p]', '.q]')}context_window = 70\n"
        f'{MODEL}context_window = 200\n[models.n]\nuse = ["p/x", "q/x"]'
    )
    assert (config.window("m"), config.window("n"), config.window("none")) == (200, 70, None)
    assert [target.profile.images for target in config.targets] == [False, False, True]


def test_a_models_field_beats_the_profiles_entry_for_that_model(load, tmp_path):
    (tmp_path / "own.toml").write_text('[models."x*"]\ncontext_window = 5\nimages = false')
    [target] = load(f'{PROVIDER}profile = "own.toml"\n{MODEL}context_window = 9').targets
    profile = target.profile.for_model("x")
    assert (profile.context_window, profile.images) == (9, False)


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ("", "sk-profile"),
        (f'url = "{load_profile("deepseek").url}/../beta"', "sk-profile"),
        ('url = "http://127.0.0.1:1/v1"', None),
        ("key_env = []", None),
    ],
)
def test_a_profiles_key_goes_only_to_its_own_host(load, table, key):
    [target] = load(f'[providers.deepseek]\n{table}\n[models.m]\nuse = "deepseek/x"').targets
    assert target.key == key


def test_headers_and_body_fields(load):
    config = load(
        f'{PROVIDER}dialect = "anthropic"\nheaders = {{ X-Title = "me" }}\nheader_env = {{ cf-auth = "B" }}\n'
        f'body_fields = {{ user = "me", api_token = "in-body" }}\n{MODEL}'
    )
    [target] = config.targets
    assert request_headers(target, "chat", {}).items() > {"x-title": "me", "cf-auth": "Bearer t"}.items()
    assert (target.dialect, config.secrets) == ("anthropic", {"t", "in-body"})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "models: add one"),
        ("version = 2\nnew = 1", "version: this streamfsm reads version 1"),
        ("atempts = 3", "atempts: unknown key; did you mean attempts?"),
        ("zzz = 3", "zzz: unknown key; choose from version, attempts"),
        ("attempts = 0", "attempts: expected `int` >= 1"),
        ('attempts = "3"', "attempts: expected `int`, got `str`"),
        ("deadline = nan", "deadline: expected `float`"),
        ("[[providers]]", "providers: expected `table`, got `array`"),
        ("[providers]\np = 1", "providers.p: it must be a table"),
        ('[providers."a/b"]', 'providers."a/b": a provider\'s name may have'),
        ("[providers.deepsek]", "providers.deepsek.url: it is missing; did you mean [providers.deepseek]?"),
        ('[providers.p]\nurl = "localhost:80"', "providers.p.url: the upstream must be an http or https URL"),
        ('[providers.p]\nurl = "http://a:sk-secret/"', "providers.p.url: the upstream must be"),
        ('[providers.p]\nurl = "http://a/\\t"', "providers.p.url: the upstream must be"),
        ('[providers.p]\nurl = "http://u:sk-secret@a"', "providers.p.url: the upstream's URL must hold no"),
        (
            PROVIDER + 'profile = "llamacpp"',
            "profile: there is no profile 'llamacpp'; did you mean llama-cpp?",
        ),
        (PROVIDER + 'profile = "gone.toml"', "providers.p.profile: profile "),
        (PROVIDER + 'dialect = "openai"', "providers.p.dialect: there is no dialect 'openai'; choose from"),
        (PROVIDER + 'api_key = "sk-secret"', "providers.p.api_key: keys are not written in this file"),
        (PROVIDER + 'keys = ["sk-secret"]', "providers.p.keys: keys are not written in this file"),
        (PROVIDER + 'headers.Authorization = "sk-secret"', "name a variable in header_env.authorization"),
        (PROVIDER + 'headers.a = "\\n"', "providers.p.headers: the header 'a' has a character"),
        (PROVIDER + 'key_env = "sk-secret"', "providers.p.key_env: give the name of an environment variable"),
        (PROVIDER + 'key_env = "gsk_sk_secret"', "providers.p.key_env: give the name of"),
        (PROVIDER + 'key_env = ["ONE", "NO_KEY"]', "key_env: the environment variable NO_KEY is not set"),
        (PROVIDER + 'key_env = "ODD"', "providers.p.key_env: the key must be printable ASCII"),
        (PROVIDER + "images = 3", "providers.p.images: expected `bool`, got `int`"),
        (PROVIDER + "[models.m]", "models.m: missing required field `use`"),
        (PROVIDER + "[models.m]\nuse = []", "models.m.use: expected `array` of length >= 1"),
        (PROVIDER + '[models.m]\nuse = "x"', "models.m.use: write 'x' as PROVIDER/MODEL"),
        (PROVIDER + '[models.m]\nuse = "pp/x"', "models.m.use: there is no provider 'pp'; did you mean p?"),
        (MODEL, "models.m.use: there is no provider 'p'; add it"),
        (PROVIDER + '[models.gpt-4.1]\nuse = "p/x"', "models.gpt-4.1: a name with a dot needs quotes"),
        (
            PROVIDER + MODEL + "context_widow = 1",
            "models.m.context_widow: unknown key; did you mean context_w",
        ),
        (PROVIDER + MODEL + "max_token = 1", "models.m.max_token: unknown key; did you mean max_"),
        (PROVIDER + MODEL + "context_window = 0", "models.m.context_window: expected `int` >= 1"),
        (PROVIDER + MODEL + "price.input = 1", "models.m.price: missing required field `output`"),
        (PROVIDER + MODEL + "price = { input = -1, output = 1 }", "models.m.price.input: expected"),
        (PROVIDER + MODEL + '[routes]\n"*" = "mm"', "routes.\"*\": there is no model 'mm'; did you mean m?"),
        (PROVIDER + MODEL + '[routes]\n"*" = "m"\nb = "m"', "routes.b: it can never match"),
        (PROVIDER + MODEL + '[routes]\ngpt-4.1 = "m"', "routes.gpt-4: give a model's name"),
        ('"\\u001b[2J\\n" = 1', r'"\x1b[2J\n": unknown key'),
        ("a = \n", "(at line 1, column 5)"),
        ("a = " + "[" * 5000, "nest"),
        ("#" * (1 << 20) + "\n", "it is larger than 1048576 bytes"),
        (f"```toml\n{FILE}```", "that is a Markdown fence"),
        (b"# caf\xe9", "it is not UTF-8"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_bad_file_names_the_key_at_fault_and_shows_no_key(load, text, said):
    with pytest.raises(ValueError, match=r"streamfsm\.toml: ") as caught:
        load(text)
    message = str(caught.value)
    assert said in message
    assert message.isprintable() and "sk-secret" not in message and "sk_secret" not in message


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"gone\.toml: No such file"):
        load_config(tmp_path / "gone.toml")


def test_the_flags_give_one_target_for_any_name():
    config = one_provider("http://127.0.0.1:1/v1/?sig=abc", model="x", passes_key=True)
    [target] = config.find("anything")
    assert (list(config.models), config.passes_key, config.secrets) == (["x"], True, {"abc"})
    assert join_url(target.url, "/models") == "http://127.0.0.1:1/v1/models?sig=abc"
    assert join_url(target.url, "/m?alt=sse") == "http://127.0.0.1:1/v1/m?alt=sse&sig=abc"
    assert repr(config) == "<Config of 127.0.0.1:1/x>"
    assert not one_provider("http://127.0.0.1:1/v1", key="own", passes_key=True).passes_key
