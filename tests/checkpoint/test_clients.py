"""With real clients, a checkpoint pays again for a new setting, and for nothing else."""

import asyncio
import os
from contextlib import AsyncExitStack

import pytest

import amr
from tests.servers import json_api
from tests.support import listed, run_script

USUAL = {"model": "small", "temperature": 0.0, "template": "Say {text}", "path": "/a", "team": "x"}
USUAL |= {"key": "sk-first", "timeout": 5, "retries": 2}
HARMLESS = [{"key": "sk-second"}, {"timeout": 9}, {"retries": 0}]
REPLY = {
    "choices": [{"message": {"role": "assistant", "content": "yes"}}],
    "content": [{"type": "text", "text": "yes"}],
}


def with_langchain(url, closing, model, temperature, template, team, key, timeout, retries):
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI
    from openai import DefaultAsyncHttpxClient

    # LangChain's own is shared by the process, and so would outlive the loop.
    closing.push_async_callback((web := DefaultAsyncHttpxClient()).aclose)
    chat = ChatOpenAI(
        model=model,
        temperature=temperature,
        base_url=url,
        api_key=key,
        default_headers={"X-Team": team, "X-Api-Key": key},
        timeout=timeout,
        max_retries=retries,
        http_async_client=web,
    )
    chain = ChatPromptTemplate.from_template(template) | chat
    return lambda text: chain.ainvoke({"text": text})


def with_sdk(name):
    def make(url, closing, model, temperature, template, team, key, timeout, retries):
        kind = getattr(__import__(name.lower()), f"Async{name}")
        options = {"api_key": key, "timeout": timeout, "max_retries": retries}
        client = kind(base_url=url, default_headers={"X-Team": team}, **options)
        closing.push_async_callback(client.close)
        return lambda text: (
            client.chat.completions if name == "OpenAI" else client.messages
        ).create(
            model=model,
            max_tokens=9,
            extra_body={"temperature": temperature},
            messages=[{"role": "user", "content": template.format(text=text)}],
        )

    return make


def with_httpx(url, closing, model, temperature, template, team, key, timeout, retries):
    import httpx

    client = httpx.AsyncClient(
        base_url=url,
        params={"model": model, "temperature": temperature, "key": key},
        headers={"X-Team": team, "Authorization": f"Bearer {key}"},
        timeout=timeout,
        transport=httpx.AsyncHTTPTransport(retries=retries, verify=False),
    )
    closing.push_async_callback(client.aclose)
    return lambda text: client.post("/chat", json=template.format(text=text))


CLIENTS = {
    "langchain_openai": with_langchain,
    "openai": with_sdk("OpenAI"),
    "anthropic": with_sdk("Anthropic"),
    "httpx": with_httpx,
}
CHANGES = [
    ({"model": "large"}, "model"),
    ({"temperature": 1.0}, "temperature"),
    ({"template": "Shout {text}"}, "template"),
    ({"path": "/b"}, "base"),
    ({"team": "y"}, "headers"),
]


async def reused(package, folder, url, used=False, **changes):
    settings = USUAL | changes
    async with AsyncExitStack() as closing:
        send = CLIENTS[package](url + settings.pop("path"), closing, **settings)

        async def ask(text):
            yield 0, bool(await send(text))

        if used:
            await send("a trial")
        checkpoint = amr.Checkpoint(folder)
        return (await amr.run(amr.items("ab"), ask, listed, checkpoint=checkpoint)).stats.reused


@pytest.fixture
def url(monkeypatch, temp_dir):
    # Each client would spend most of its time on loading certificates, which HTTP has no use for.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(temp_dir))
    for name in "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2":
        monkeypatch.setenv(name, "false")
    with json_api(lambda *_: (200, REPLY)) as url:
        yield url


@pytest.mark.parametrize("package", CLIENTS)
def test_only_what_bears_on_the_answer_is_paid_for_again(package, tmp_path, url, caplog):
    pytest.importorskip(package)

    def run(**changes):
        caplog.clear()
        return asyncio.run(reused(package, tmp_path, url, **changes)), caplog.messages

    assert run() == (0, [])
    for changes in {}, {"used": True}, *HARMLESS:
        assert run(**changes) == (2, []), changes
    for changes, name in CHANGES:
        count, (warning,) = run(**changes)
        assert count == 0 and name in warning.partition("because")[2]
    assert not any(b"sk-" in file.read_bytes() for file in tmp_path.iterdir())


def test_nothing_is_paid_for_again_in_a_new_process(tmp_path, url):
    pytest.importorskip(package := "langchain_openai")  # whose model holds the other clients
    code = f"""
        import asyncio, sys
        sys.path.insert(0, {os.path.dirname(os.path.dirname(os.path.dirname(__file__)))!r})
        from tests.checkpoint.test_clients import reused
        print(asyncio.run(reused({package!r}, "saved", {url!r}, key="sk-second")))
    """
    assert asyncio.run(reused(package, tmp_path / "saved", url)) == 0
    assert run_script(tmp_path, code).stdout == "2\n"
