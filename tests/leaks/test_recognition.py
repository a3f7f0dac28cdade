import random
import shlex
import string

import pytest

from repro.secrets import learn, scrubbed, scrubbed_source

FORMS = [
    "MY_TOKEN=@ python job.py",
    "export AWS_SECRET_ACCESS_KEY='@'",
    "PGPASSWORD=@ psql",
    "job --api-key @ --lr 1",
    "job --hf_token=@",
    "job --password \\\n  @",
    "job db.password=@",
    "Command '['job', '--token', '@']' returned 1",
    "https://user:@\x00host/path",
    "https://@\x00host/path",
    "s3://bucket/x?a=1&X-Amz-Signature=@&b=2",
    '{"accessToken": "@"}',
    "Namespace(lr=1, api_key='@')",
    "wandb_api_key: @",
    "Authorization: Bearer @",
    'connect(password="@", ssl=True, port=1)',
    'load("m", token="@", trust_remote_code=True, n=1)',
    "job --use_auth_token @ --jwt @ --pat @ API_TOKENS=@ DB_PW=@",
    "job --api-key -@",
    "job --token 'abc'@ --password '[@]'",
    "job --header 'X-Auth-Token:@'",
    "localhost:8888/?token=@",
    "export TOKEN=$'@'",
    "LABEL_STUDIO_API_KEY=@ CACHE_TOKEN=@ OPENAI_API_KEY_PROD=@ SSHPASS=@ MINIO_ACCESSKEY=@ MY_KEY=@",
    "HF_TOKEN=${HF_TOKEN:-@} job",
    'python -c "os.environ[\\"HF_TOKEN\\"]=\\"@\\""',
    "job --password 'a'\"'\"'@'",
    'os.getenv("HF_TOKEN", default="@")',
    'token = """@"""',
    'TOKEN = (\n    "@"\n)',
    '#   "--api-key",\n#   "@",',
    "curl -u me:@ localhost",
]


def test_a_secret_is_removed_from_every_form_and_the_rest_stays():
    chance = random.Random(1)
    for _ in range(500):
        secret = "7" + "".join(
            chance.choices(string.ascii_letters + string.digits + "_-", k=chance.randint(8, 40))
        )
        text = f"before {chance.choice(FORMS).replace('@', secret).replace(chr(0), '@')} after"
        clean = scrubbed(text)
        assert secret[:6] not in clean, text
        assert clean.startswith("before ") and clean.endswith(" after")
        assert scrubbed(clean) == clean


@pytest.mark.parametrize(
    "text",
    [
        "train.py --max-tokens 512 --max_new_tokens=4096 "
        "--pad-token PAD --tokenizer bert-base --sort-key length",
        "TOKENIZERS_PARALLELISM=false GIT_AUTHOR_NAME=somebody HF_TOKEN_PATH=/run/hf PWD=/work",
        "job --use-auth-token train.py --token $HF_TOKEN",
        "job --text-key sentence1 --key accuracy --token-budget 1000000 --token-dropout 0.00001",
        "job --forward-pass eager --pass forward --license apache-2.0 image_token_id=151655",
        'TEXT_KEY = "input_ids"; token = "tensor"; token_pattern = r"[a-z0-9]+"',
        "https://host/?author=bob&design=foo",
        "KeyError: 'label'",
        "InvalidTokenError: 'expired'",
        "SyntaxError: unexpected token: something",
        "    login(token=token, api_key=args.key)",
        'sorted(rows, key="encoder.layer1")',
        "https://host/model?revision=main",
    ],
)
def test_what_only_looks_like_one_stays(text):
    assert scrubbed(text) == text


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "piece", ["s3://bucket/shard-1.tar,", "http://a:", "key", "--token ", "token='", "curl -u ", "?a"]
)
def test_a_flood_of_near_misses_is_got_through(piece):
    assert scrubbed(piece * (500_000 // len(piece)))


def test_a_script_stays_a_program():
    source = (
        "import os\nHF_TOKEN=os.getenv('X')\npassword=HF_TOKEN\n"
        "os.environ['WANDB_API_KEY'] = 'kept-nowhere'\n"
        "client = dict(api_key='also-kept-nowhere', url=f'https://{password}:{HF_TOKEN}@host')\n"
    )
    assert scrubbed_source(source) == source.replace("also-kept-nowhere", "REMOVED").replace(
        "kept-nowhere", "REMOVED"
    )


def test_a_value_that_was_seen_goes_in_every_spelling():
    learn({"DB_PASSWORD": "p@ss/word 'one'"}, shlex.split("job --token short1"))
    assert scrubbed("p%40ss%2Fword%20%27one%27 short1 short12") == "REMOVED REMOVED short12"
