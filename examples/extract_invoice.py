"""Reads invoices (text or images) into typed records, one JSON line each. Uses the first provider that has a key.

python examples/extract_invoice.py invoice.txt scan.png
"""

import asyncio
import datetime
import sys
from decimal import Decimal
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, model_validator

from checkrein import Agent, Limits


class Line(BaseModel):
    description: str
    amount: Decimal = Field(description="Negative for a discount. Tax is a line of its own.")


class Invoice(BaseModel):
    supplier: str
    date: datetime.date
    currency: str = Field(pattern="^[A-Z]{3}$")
    lines: list[Line]
    total: Decimal

    @model_validator(mode="after")
    def lines_add_up(self) -> Self:
        """A misread digit goes back to the model, instead of into the books."""
        if (found := sum(line.amount for line in self.lines)) != self.total:
            raise ValueError(f"the lines add up to {found}, but the total is {self.total}")
        return self


async def main(paths: list[Path]) -> int:
    agent = Agent(system="Extract the invoice exactly as written.", output=Invoice, limits=Limits(max_cost_usd=0.25))
    documents = [path.read_text("utf-8-sig") if path.suffix.lower() == ".txt" else path for path in paths]
    results = await asyncio.gather(*(agent.run(["The invoice:", document]) for document in documents))
    for path, result in zip(paths, results, strict=True):
        if result.ok:
            print(result.output.model_dump_json())
        else:
            print(f"{path}: {result.reason}", file=sys.stderr)
    return 0 if all(result.ok for result in results) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main([Path(name) for name in sys.argv[1:]])) if sys.argv[1:] else __doc__)
