"""LangChain's own suites, with every capability that we have switched on."""

import httpx
import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from integration_tests.support import by_rule
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.testing import Emulator
from tests.support import add_up, picture

PDF = b"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 200 100] /Contents 4 0 R
/Resources <</Font <</F1 <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>>> endobj
4 0 obj <</Length 39>> stream
BT /F1 18 Tf 20 50 Td (A fixture) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
%%EOF
"""


class Capabilities:
    chat_model_class = ChatDeepSeekMessages
    model_override_value = "deepseek-v4-pro"
    supports_anthropic_inputs = supports_json_mode = True
    supports_image_inputs = supports_image_urls = supports_image_tool_message = True
    supports_pdf_inputs = supports_pdf_tool_message = True

    @property
    def supported_usage_metadata_details(self):
        return {"invoke": ["cache_read_input"], "stream": ["cache_read_input"]}


class TestUnit(Capabilities, ChatModelUnitTests):
    @property
    def chat_model_params(self):
        return {"model": "deepseek-flash", "base_url": "http://127.0.0.1:9"}

    @property
    def init_from_env_params(self):
        # The key is read for each call, so the constructor has nothing to copy.
        return {"DEEPSEEK_API_KEY": "key"}, self.chat_model_params, {"api_key": None}

    @pytest.mark.xfail(strict=True, reason="It allows only the classes in LangChain's own table.")
    def test_serdes(self, model, snapshot):
        super().test_serdes(model, snapshot)


class Integration(Capabilities, ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def _local_downloads(self, monkeypatch):
        def get(url, **options):
            return httpx.Response(200, content=PDF if url.endswith(".pdf") else picture(64, 64))

        monkeypatch.setattr(httpx, "get", get)

    def invoke_with_cache_read_input(self, *, stream=False):
        model = ChatDeepSeekMessages(**self.chat_model_params)
        question = "Answer in one word. " + "Is this sentence long? " * 200
        model.invoke(question)
        return add_up(list(model.stream(question))) if stream else model.invoke(question)


class TestEmulated(Integration):
    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def _server(cls):
        with Emulator(by_rule).serve() as cls.server:
            yield

    @property
    def chat_model_params(self):
        return {"base_url": self.server.base_url, "api_key": "standard-suite"}


@pytest.mark.live
class TestLive(Integration):
    @property
    def chat_model_params(self):
        return {"reasoning_effort": "low"}
