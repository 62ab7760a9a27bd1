"""Who may use the server. Put your own records here."""

import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tenant:
    id: str
    monthly_budget: float  # in USD
    key: str = field(repr=False)


def _tenant(id, monthly_budget):
    return Tenant(id, monthly_budget, os.environ.get(f"{id.upper()}_DEEPSEEK_API_KEY", ""))


TENANTS = {each.id: each for each in (_tenant("acme", 0.02), _tenant("globex", 5.00))}
TENANT_OF_TOKEN = {"token-of-acme": "acme", "token-of-globex": "globex"}
