"""Serves OpenAI-compatible chat completions: openai_server.py MODEL [--port 8000]

It needs `pip install fastapi uvicorn`. It has no authentication, and so listens on loopback only
unless --host says otherwise. Requests that are open at the same time run as one batch.
"""

import argparse
import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import mxinfer
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse, Response, StreamingResponse
from mxinfer import Finish
from pydantic import BaseModel, Field
from starlette.types import Receive, Scope, Send

Json = dict[str, Any]

FINISH_REASONS = {
    Finish.MAX_TOKENS: "length",
    Finish.CONTEXT_FULL: "length",
    Finish.TOOL_CALLS: "tool_calls",
}
STATUSES = {
    mxinfer.InvalidArgumentError: 400,
    mxinfer.UnsupportedError: 400,
    mxinfer.ContextFullError: 400,
    mxinfer.OutOfMemoryError: 503,  # which clients try again
}


class StreamOptions(BaseModel):
    include_usage: bool = False


class Settings(BaseModel):
    """The parts of a request that are not the conversation. mx reads the rest."""

    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: str | list[str] | None = None
    logit_bias: dict[Annotated[int, Field(ge=0, lt=2**31)], float] | None = None
    prompt_cache_key: str | None = Field(None, pattern=r"^[^\x00]*$")
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None

    def sampling(self) -> Json:
        """None leaves the checkpoint's own value."""
        return {
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "temperature": 0 if self.top_p == 0 else self.temperature,
            "stop_strings": self.stop,
            "bias": self.logit_bias,
            **self.model_dump(include={"top_p", "presence_penalty", "frequency_penalty", "seed"}),
        }


def error_body(message: str, status: int) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def usage_of(session: mxinfer.Session) -> Json:
    info = session.info
    return {
        "prompt_tokens": info.tokens - info.answer_tokens,
        "completion_tokens": info.answer_tokens,
        "total_tokens": info.tokens,
        "prompt_tokens_details": {"cached_tokens": info.reused_tokens},
    }


class Completion(StreamingResponse):
    """Streams a reply, and frees its session however the connection ends."""

    def __init__(
        self, session: mxinfer.Session, first: mxinfer.Token, head: Json, settings: Settings
    ) -> None:
        self.session = session
        self.head = head | {"object": "chat.completion.chunk"}
        super().__init__(self.events(first, settings), media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.session:
            await super().__call__(scope, receive, send)

    def chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self.head | {"choices": [choice]}

    async def chunks(self, token: mxinfer.Token, settings: Settings) -> AsyncIterator[Json]:
        yield self.chunk({"role": "assistant", "content": ""})
        while True:
            parts = {"content": token.text, "reasoning_content": token.reasoning}
            if delta := {name: text for name, text in parts.items() if text}:
                yield self.chunk(delta)
            if token.finish:
                break
            token = await self.session.step_async()
        for index, call in enumerate(self.session.reply.get("tool_calls", [])):
            yield self.chunk({"tool_calls": [{"index": index} | call]})
        yield self.chunk({}, FINISH_REASONS.get(token.finish, "stop"))
        if settings.stream_options and settings.stream_options.include_usage:
            yield self.head | {"choices": [], "usage": usage_of(self.session)}

    async def events(self, first: mxinfer.Token, settings: Settings) -> AsyncIterator[str]:
        try:
            async for chunk in self.chunks(first, settings):
                yield f"data: {json.dumps(chunk)}\n\n"
        except mxinfer.Error as error:
            yield f"data: {json.dumps(error_body(str(error), 500))}\n\n"
        yield "data: [DONE]\n\n"


async def respond(
    session: mxinfer.Session, request: Json, settings: Settings, name: str
) -> Response:
    await asyncio.to_thread(session.set_chat, request)  # tokenizing a long text takes a while
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
    token = await session.step_async()  # before the status is sent, as it is the likeliest to fail
    if settings.stream:
        return Completion(session, token, head, settings)
    while not token.finish:
        token = await session.step_async()
    reason = FINISH_REASONS.get(token.finish, "stop")
    choice = {"index": 0, "message": session.reply, "finish_reason": reason}
    body = {"object": "chat.completion", "choices": [choice], "usage": usage_of(session)}
    return JSONResponse(head | body)


def create_app(model: mxinfer.Model, name: str) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.exception_handler(mxinfer.Error)
    async def report_failure(_: Request, error: mxinfer.Error) -> Response:
        status = STATUSES.get(type(error), 500)
        return JSONResponse(error_body(str(error), status), status)

    @app.exception_handler(RequestValidationError)
    async def report_bad_request(_: Request, error: RequestValidationError) -> Response:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        return JSONResponse(error_body("; ".join(faults), 400), 400)

    @app.exception_handler(UnicodeEncodeError)
    async def report_bad_text(_: Request, error: UnicodeEncodeError) -> Response:
        return JSONResponse(error_body(f"the text is not Unicode: {error.reason}", 400), 400)

    @app.get("/v1/models")
    async def list_models() -> Json:
        entry = {"id": name, "object": "model", "created": 0, "owned_by": "mx"}
        return {"object": "list", "data": [entry]}

    @app.get("/health")
    async def report_usage() -> mxinfer.Usage:
        return model.usage

    @app.post("/v1/chat/completions")
    async def complete_chat(settings: Settings, request: Request) -> Response:
        session = model.session(tenant=settings.prompt_cache_key or "", **settings.sampling())
        work = asyncio.create_task(respond(session, await request.json(), settings, name))
        # With the body read, the next message can only say that the client has gone.
        gone = asyncio.ensure_future(request.receive())
        response = None
        try:
            await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
            response = work.result() if work.done() else Response(status_code=499)
            return response
        finally:
            work.cancel()
            gone.cancel()
            if not isinstance(response, Completion):
                session.close()

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--weights", choices=["stored", "q8", "q4"])
    parser.add_argument("--kv", choices=["f16", "f32", "q8"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--devices")
    parser.add_argument("--memory", dest="memory_limit", help="a limit, such as 8G")
    options = vars(parser.parse_args())
    path, host, port = options.pop("model"), options.pop("host"), options.pop("port")
    with mxinfer.Model(path, **options) as model:
        app = create_app(model, path)
        if host in ("127.0.0.1", "localhost"):
            # A web page could otherwise reach the server through a name that it points here.
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
        uvicorn.run(app, host=host, port=port)


if __name__ == "__main__":
    main()
