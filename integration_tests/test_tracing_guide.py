"""The manual's OpenTelemetry recipe, with exporters in memory."""

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE

from integration_tests.test_manual import ROOT, snippets
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Emulator, Stall, Status

CONVENTIONS = {value for name, value in vars(gen_ai).items() if name.startswith("GEN_AI_")}


def test_each_request_becomes_a_span_and_adds_to_the_cost(monkeypatch, clock):
    exporter, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", tracers.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([reader]).get_meter)
    exec([*snippets(ROOT / "docs/tracing.md")][-1], {})
    model = Emulator([Status(503), Stall("Hi", seconds=3), "One two three"]).chat_model()

    with track_spend() as spend, tracers.get_tracer("app").start_as_current_span("web request"):
        reply = model.invoke("Go")
        next(model.stream("Go"))

    *spans, parent = exporter.get_finished_spans()
    failed, answered, stopped = (span.attributes for span in spans)
    assert {span.name for span in spans} == {"chat deepseek-flash"}
    assert [span.status.is_ok for span in spans] == [False, True, True]
    assert failed[ERROR_TYPE] == "SERVER"
    assert answered[gen_ai.GEN_AI_RESPONSE_FINISH_REASONS] == ("end_turn",)
    assert stopped[gen_ai.GEN_AI_RESPONSE_FINISH_REASONS] == ("cancelled",)
    assert answered[gen_ai.GEN_AI_USAGE_INPUT_TOKENS] == reply.usage_metadata["input_tokens"]
    assert {name for name in answered if name.startswith("gen_ai")} <= CONVENTIONS
    assert {span.parent.span_id for span in spans} == {parent.context.span_id}
    assert spans[1].end_time - spans[1].start_time == pytest.approx(3e9, rel=0.05)
    (cost,) = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert 0 < sum(point.value for point in cost.data.data_points) == pytest.approx(spend.total)
