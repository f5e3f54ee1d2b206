"""Prompts that ask for a tool call. The wording is model-written.

A line of written/tools*.txt is `name|description|parameters|request|request...`. Parameters are separated by `;`,
each `name:type` or `name:type:description`. A `?` after the name makes it optional, and the type is a key of TYPES
or a choice such as `low/high`. In a request, `{city}` and the like are filled at random.
"""

import random
import re
from dataclasses import dataclass

from wording import read_lines

TYPES = {"s": "string", "i": "integer", "n": "number", "b": "boolean", "a": "array"}
NUMBERS = {"n": (2, 9), "pct": (10, 90), "big": (100, 999), "id": (1000, 9999), "year": (1970, 2024)}
WORDS = {
    "city": "Paris,Tokyo,Lagos,Lima,Oslo,New York,Mumbai,Cairo,Sydney,Toronto,Berlin,Seoul,Madrid,Chicago,Hanoi,London",
    "name": "Maya,Tom,Priya,Luis,Chen,Olga,Amara,Jonas,Fatima,Kenji,Sarah Miller,David,Ines,Noah",
    "email": "ana@example.com,j.smith@example.org,team@example.net,lee42@example.com,office@example.org",
    "place": "the airport,the central station,the art museum,12 Oak Street,the stadium,city hall,the harbour",
    "day": "Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday",
    "time": "6:30,7 am,09:15,noon,2 pm,16:45,7:30 pm,20:00",
    "cuisine": "Italian,Thai,Mexican,Indian,Greek,Korean,vegan",
    "food": "pizza,pad thai,lentil soup,lasagna,fried rice,falafel,apple pie,ramen",
    "grocery": "milk,eggs,rice,coffee,tomatoes,butter,soap,olive oil",
    "topic": "solar power,the budget,machine learning,ancient Rome,gardening,space travel,marketing,sleep,chess",
    "message": "I am running late,the report is ready,dinner is at eight,the meeting has moved,we arrived safely",
    "chore": "pay the rent,water the plants,call the bank,buy a present,back up my laptop,walk the dog",
    "word": "harbor,focus,lantern,summit,river,profile,orchard,signal,journey,castle",
    "genre": "jazz,rock,classical music,hip hop,folk,techno",
    "language": "French,Spanish,German,Japanese,Arabic,Portuguese",
    "room": "kitchen,bedroom,living room,office,hallway,bathroom",
    "currency": "USD,EUR,GBP,JPY,CAD,INR,CHF",
    "ticker": "AAPL,MSFT,TSLA,AMZN,IBM,KO",
    "url": "https://example.com/blog,https://example.org/docs/start,https://example.net/pricing",
    "file": "notes.txt,README.md,src/main.py,config.yaml,data/sales.csv,report.docx",
    "folder": "src,docs,/tmp/build,~/Downloads,tests/unit",
    "service": "api,nginx,checkout,worker,search,redis",
    "product": "desk lamp,backpack,keyboard,kettle,yoga mat,phone case",
}


@dataclass(frozen=True)
class Tool:
    definition: dict[str, object]
    requests: list[str]


def parameter_schema(kind: str, description: str = "") -> dict[str, object]:
    schema: dict[str, object] = {"type": "string", "enum": kind.split("/")} if "/" in kind else {"type": TYPES[kind]}
    if kind == "a":
        schema["items"] = {"type": "string"}
    if description:
        schema["description"] = description
    return schema


def parse_tool(line: str) -> Tool:
    name, description, parameters, *requests = line.split("|")
    fields = [parameter.split(":", 2) for parameter in parameters.split(";")]
    schema = {
        "type": "object",
        "properties": {key.rstrip("?"): parameter_schema(*rest) for key, *rest in fields},
        "required": [key for key, *_ in fields if not key.endswith("?")],
    }
    function = {"name": name, "description": description, "parameters": schema}
    return Tool({"type": "function", "function": function}, requests)


def slot_value(rng: random.Random, slot: str) -> str:
    if slot == "date":
        month, day = rng.randint(1, 12), rng.randint(1, 28)
        return rng.choice([f"2025-{month:02}-{day:02}", f"{rng.choice(['March', 'June', 'October'])} {day}"])
    if slot in NUMBERS:
        return str(rng.randint(*NUMBERS[slot]))
    return rng.choice(WORDS[slot].split(","))


def fill_slots(rng: random.Random, template: str) -> str:
    """Fill each slot with a different value, so that nobody flies from Oslo to Oslo."""
    used: set[str] = set()

    def fill(match: re.Match[str]) -> str:
        while (value := slot_value(rng, match[1])) in used:
            pass
        used.add(value)
        return value

    return re.sub(r"\{(\w+)\}", fill, template)


def tool_prompt(rng: random.Random, fitting: Tool, tools: list[Tool]) -> dict[str, object]:
    offered = [fitting, *rng.sample([tool for tool in tools if tool is not fitting], rng.randint(0, 2))]
    rng.shuffle(offered)
    return {
        "messages": [{"role": "user", "content": fill_slots(rng, rng.choice(fitting.requests))}],
        "tools": [tool.definition for tool in offered],
        "tool_choice": "required",
    }


def tool_prompts(rng: random.Random, count: int) -> list[dict[str, object]]:
    """Requests with one to three tools on offer. Each written tool takes its turn as the fitting one."""
    tools = [parse_tool(line) for line in read_lines("tools*.txt")]
    rng.shuffle(tools)
    return [tool_prompt(rng, tools[index % len(tools)], tools) for index in range(count)]
