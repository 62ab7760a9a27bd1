"""Makes the calls of a plan, in each of the ways that programs do."""

import asyncio
import time
import uuid
from contextlib import ExitStack, aclosing, contextmanager
from contextvars import Context

import httpx
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda

from langchain_deepseek_messages import ChatDeepSeekMessages, DeepSeekError
from langchain_deepseek_messages.spend import track_spend
from tests.admission.simulation.plan import PRICES, WHOLE_STYLES
from tests.clock import Pool

_DOCUMENT = "All is well. " * 400
_FALLBACK = RunnableLambda(lambda prompt: AIMessage("Fell back"))


class Callers(ExitStack):
    def __init__(self, plan, server):
        super().__init__()
        self.spends = {}
        self._server = server
        self._contexts = {None: Context()}
        self._account = uuid.uuid4()
        self._pool = Pool(plan.threads)
        self.callback(self._pool.close)
        self._model = ChatDeepSeekMessages(
            timeout=plan.timeout,
            max_retries=plan.max_retries,
            outage_timeout=plan.outage_timeout,
            models={"deepseek-flash": {"prices": PRICES}},
            http_client=httpx.Client(transport=server),
            http_async_client=httpx.AsyncClient(transport=server),
        )

    async def run(self, jobs):
        await asyncio.gather(*map(self._start, jobs))

    async def _start(self, job):
        await asyncio.sleep(job.starts_at)
        context = self._context(job.tenant.budget).copy()
        if job.style == "pooled stream":
            await self._serve_from_pool(job, context)
        elif job.style in ("invoke", "batch", "stream"):
            await self._pool.run(context.run, self._call, job)
        else:
            task = asyncio.create_task(self._acall(job), context=context)
            await asyncio.wait([task], timeout=job.cancel_after)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or not task.exception()

    def _context(self, budget):
        if budget not in self._contexts:
            context = self._contexts[budget] = self._context(budget.outer).copy()
            self.spends[budget] = context.run(self.enter_context, track_spend(budget.limit))
        return self._contexts[budget]

    def _runnable(self, job):
        tenant = job.tenant
        model = self._model.bind(
            api_key=f"{tenant.key}-{self._account}",
            max_concurrent_requests=tenant.cap,
            max_tokens=tenant.max_tokens,
            warm_prefix=tenant.warm_prefix,
            reply_mode=tenant.reply_mode,
        )
        if job.style == "chain":
            return model | StrOutputParser()
        return model.with_fallbacks([_FALLBACK]) if job.has_fallback else model

    def _prompt(self, job):
        return f"{_DOCUMENT * job.tenant.warm_prefix}Call {self._server.calls.index(job)}."

    def _ask(self, job):
        """A job in a batch is its only input, so that it starts and ends by itself."""
        prompt = self._prompt(job)
        return getattr(self._runnable(job), job.style)([prompt] if "batch" in job.style else prompt)

    def _call(self, job):
        with self._recorded(job):
            if job.style in WHOLE_STYLES:
                job.outcome = _outcome(self._ask(job))
                return
            for _ in self._runnable(job).stream(self._prompt(job)):
                with self._unread(job):
                    time.sleep(job.reader_pause)
                    if job.nested and not job.nested.outcome:
                        self._call(job.nested)

    async def _acall(self, job):
        with self._recorded(job):
            if job.style in WHOLE_STYLES:
                job.outcome = _outcome(await self._ask(job))
                return
            async with aclosing(self._runnable(job).astream(self._prompt(job))) as stream:
                async for _ in stream:
                    with self._unread(job):
                        await asyncio.sleep(job.reader_pause)
                        if job.nested and not job.nested.outcome:
                            await self._acall(job.nested)

    async def _serve_from_pool(self, job, context):
        """Give each read to whichever thread is free, as Starlette does."""
        stream = self._runnable(job).stream(self._prompt(job))

        def read():
            job.began_at = job.began_at or self._server.now()
            self._note_read(job)
            return next(stream, None)

        # Without a budget to carry, use the threads' own contexts, which all their jobs share.
        step = (context.copy().run, read) if job.tenant.budget else (read,)
        with self._recorded(job):
            job.began_at = None
            while await self._pool.run(*step) is not None:
                job.unread_since = self._server.now()
                await asyncio.sleep(job.reader_pause)

    @contextmanager
    def _recorded(self, job):
        job.began_at = self._server.now()
        try:
            yield
            job.outcome = job.outcome or "answered"
        except DeepSeekError as error:
            job.outcome = error
        finally:
            job.outcome = job.outcome or "cancelled"
            job.ended_at = self._server.now()

    @contextmanager
    def _unread(self, job):
        job.unread_since = self._server.now()
        yield
        self._note_read(job)

    def _note_read(self, job):
        if job.unread_since is not None:
            job.longest_unread = max(job.longest_unread, self._server.now() - job.unread_since)
        job.unread_since = None


def _outcome(result):
    reply = result[0] if isinstance(result, list) else result
    return {"Hello": "answered", "Fell back": "fell back"}[reply.text]
