"""Importing other programs' MCP settings."""

import json

import pytest

from checkrein import SetupError
from checkrein.cli.mcp_json import import_servers

SERVERS = {
    "db": {
        "command": "npx",
        "args": ["--api-key", "k1", "--token=k2", "pg://u:k3@h/db"],
        "env": {"PORT": 5, "DB_KEY": "k4"},
    },
    "web": {"url": "https://h.example/mcp?key=k5", "headers": {"Authorization": "Bearer k6", "X-Key": "${env:MINE}"}},
    "off": {"command": "x", "disabled": True},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("section", ["mcpServers", "MCPSERVERS", "servers"])
def test_secrets_become_variables_however_the_file_is_saved(encoding, section, tmp_path):
    (path := tmp_path / "mcp.json").write_text(json.dumps({section: SERVERS}, indent=1), encoding, newline="\r\n")
    db, web = import_servers(path).servers.values()
    assert db["command"] == [
        "npx",
        "--api-key",
        "${DB_SECRET_2}",
        "--token=${DB_SECRET_3}",
        "pg://u:${DB_SECRET_1}@h/db",
    ]
    assert db["env"] == {"PORT": "5", "DB_KEY": "${DB_KEY}"}
    assert web["url"] == "https://h.example/mcp?key=${WEB_SECRET_1}"
    assert web["headers"] == {"Authorization": "Bearer ${WEB_AUTHORIZATION}", "X-Key": "${MINE}"}


def test_secrets_in_other_common_places_are_left_out_too(tmp_path):
    server = {
        "command": "docker",
        "args": [
            "-e",
            "GITHUB_TOKEN=planted1",
            "--env=DB_PASSWORD=planted2",
            "--header",
            "Authorization: Bearer planted3",
        ],
        "env": {
            "GITHUB_PAT": "planted4",
            "HEADERS": '{"A": "Bearer planted5"}',
            "X": "planted6" * 4,
            "GIT_AUTHOR_NAME": "kept",
        },
    }
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": server}}))
    imported = json.dumps(import_servers(path).servers)
    assert ("planted" in imported, imported.count("${"), "kept" in imported) == (False, 6, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"mcpServers": {} {\n}', ":2: Not valid JSON"),
        ('{"servers": {"a": {"command": "C:\\Users\\me.exe"}}}', "each backslash twice"),
        ("[]", "no servers"),
        ('{"mcpServers": {"a": {}}}', "neither `command` nor `url`"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "`args` that is not a list"),
    ],
)
def test_a_file_that_cannot_be_imported_says_why(text, words, tmp_path):
    (path := tmp_path / "mcp.json").write_text(text)
    with pytest.raises(SetupError, match=words):
        import_servers(path)


def test_a_second_copy_of_a_secret_is_left_out_too(tmp_path):
    server = {"command": "x", "args": ["--token", "planted-1", "--as=me:planted-1"], "env": {"LOGIN": "planted-1"}}
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": server}}))
    assert json.dumps(import_servers(path).servers).count("${A_SECRET_1}") == 3


EDITORS_FILE = """// My servers.
{
  "inputs": [
    {"id": "api-key", "description": "The shop's key", "password": true, "default": "planted"},
    {"id": "region", "default": "eu"}, /* The nearest. */
  ],
  "servers": {
    "shop": {
      "command": "${userHome}${/}shop",
      "args": ["${workspaceFolder}/docs", "https://h.example/*a*/,]", "${input:region}", "${config:shop.mode}",],
      "cwd": "${workspaceFolder}",
      "env": {"KEY": "${input:api-key}", "proxy": "${env:http_proxy}", "TOKEN": "$SHOP_TOKEN", "UNSET": null},
      "envFile": "${workspaceFolder}/.env", // Not in git.
    },
  },
}"""


def test_an_editors_file_imports_and_says_what_is_left_to_set(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    (path := tmp_path / ".vscode/mcp.json").parent.mkdir()
    path.write_text(EDITORS_FILE)
    imported = import_servers(path)
    arguments = [f"{tmp_path}/docs", "https://h.example/*a*/,]", "${INPUT_REGION:-eu}", "${CONFIG_SHOP_MODE}"]
    assert imported.servers["shop"] == {
        "command": ["/home/me/shop", *arguments],
        "env": {"KEY": "${INPUT_API_KEY}", "proxy": "${http_proxy}", "TOKEN": "${SHOP_TOKEN}"},
        "cwd": str(tmp_path),
        "ask": "*",
    }
    to_set = [note.split()[1] for note in imported.notes if note.startswith("Set ")]
    assert to_set == ["CONFIG_SHOP_MODE", "INPUT_API_KEY", "http_proxy", "SHOP_TOKEN"]
    assert all(words in " ".join(imported.notes) for words in ("The shop's key", f"{tmp_path}/.env, is not read"))


def test_in_settings_for_every_project_the_workspace_is_the_current_folder(tmp_path, monkeypatch):
    (path := tmp_path / "Code/User/mcp.json").parent.mkdir(parents=True)
    path.write_text(EDITORS_FILE)
    monkeypatch.chdir(tmp_path)
    assert import_servers(path).servers["shop"]["cwd"] == str(tmp_path)


NOTES = {"Notes": {"command": "npx", "args": ["-y", "notes"]}}


@pytest.mark.parametrize(
    "settings",
    [
        NOTES,
        {"editor.tabSize": 2, "mcp": {"servers": NOTES}},
        {"mcp.servers": NOTES},
        {"folders": [], "settings": {"mcp": {"servers": NOTES}}},
        {"customizations": {"vscode": {"mcp": {"servers": NOTES}}}},
        {"context_servers": {"Notes": {"command": {"path": "npx", "args": ["-y", "notes"]}}}},
        {"mcp": {"Notes": {"command": ["npx", "-y", "notes"]}, "off": {"command": ["x"], "enabled": False}}},
        {"mcpServers": {"Notes": {"command": "npx -y notes"}}},
    ],
)
def test_servers_are_found_wherever_an_editor_keeps_them(settings, tmp_path):
    (path := tmp_path / "settings.json").write_text(json.dumps(settings))
    assert import_servers(path).servers == {"Notes": {"command": ["npx", "-y", "notes"], "ask": "*"}}


def imported_from(folder, **servers):
    (path := folder / "mcp.json").write_text(json.dumps({"servers": servers}))
    return import_servers(path).servers


def test_each_input_gets_a_valid_variable_of_its_own(tmp_path):
    ids = ["path", "2FA", "a-b", "a_b", "a-b", "鍵", "名", "mine"]
    arguments = [*(f"${{input:{it}}}" for it in ids), "${env:INPUT_MINE}"]
    names = ["PATH", "2FA", "A_B", "A_B_2", "A_B"]
    expected = [*(f"INPUT_{it}" for it in names), "INPUT", "INPUT_2", "INPUT_MINE_2", "INPUT_MINE"]
    command = imported_from(tmp_path, a={"command": "x", "args": arguments})["a"]["command"]
    assert command[1:] == [f"${{{it}}}" for it in expected]


def test_two_servers_share_a_variable_only_if_they_share_the_secret(tmp_path):
    keys = {"a": "planted-1", "b": "planted-2", "c": "planted-1"}
    servers = imported_from(tmp_path, **{name: {"command": "x", "env": {"API_KEY": it}} for name, it in keys.items()})
    assert [it["env"]["API_KEY"] for it in servers.values()] == ["${API_KEY}", "${API_KEY_2}", "${API_KEY}"]


def test_a_key_in_a_path_gets_a_valid_variable_whatever_the_server_is_called(tmp_path):
    servers = imported_from(tmp_path, **{"1shop": {"url": f"https://h.example/fc-{'0a' * 16}/v2"}})
    assert servers["1shop"]["url"] == "https://h.example/${MCP_1SHOP_SECRET_1}/v2"
