"""School maths prompts, filled in from the templates in written/maths*.txt. The wording is model-written.

A template is one line, with these slots:

    @A, @B, @C              different first names
    he, him, his, himself   refer to @A, if the line has one, and change to match the name
    {2-9}, {20-90/5}        a whole number in a range, with an optional step
    {pears|plums}           one of the alternatives
    #1, #2                  what the line's first or second set of alternatives gave

Numbers are drawn independently, so an answer need not be a whole number: the drafter learns wording, not results.
"""

import random
import re

from wording import ALTERNATIVES, deal, read_lines

WOMEN = """Abigail Ada Adriana Aisha Alice Alma Amara Amelia Amy Ana Angela Anika Anna April Aria Ava Barbara Beatriz
Bella Beth Bianca Brenda Bridget Camila Carla Carmen Carol Cecilia Charlotte Chloe Cindy Claire Clara Daisy Dana Daphne
Deborah Denise Diana Donna Dora Elena Eliza Ella Emily Emma Erin Esther Eva Farah Fatima Fiona Freya Gabriela Gina
Gloria Grace Greta Hannah Hazel Heather Helen Holly Imani Ingrid Irene Iris Isabel Ivy Jade Jane Jasmine Jennifer Jenny
Jessica Jill Joan Josie Joy Judy Julia Karen Kate Keisha Kelly Kim Laura Layla Leah Lena Lily Linda Lisa Lucy Lydia
Maggie Maria Marta Mary Maya Megan Mei Melissa Mia Michelle Molly Monica Nadia Nancy Naomi Natalie Nicole Nina Nora
Olga Olivia Paige Pam Paula Penny Priya Rachel Rebecca Rita Rosa Ruby Ruth Sally Samantha Sandra Sara Sarah Sofia
Stella Susan Tamara Tara Teresa Tina Valerie Vera Victoria Violet Wendy Yara Yuki Zara Zoe"""
MEN = """Aaron Adam Adrian Ahmed Alan Albert Alex Ali Amir Andre Andrew Anthony Arjun Arthur Barry Ben Bill Blake Bob
Brandon Brian Bruno Caleb Calvin Carl Carlos Charlie Chen Chris Colin Connor Craig Daniel Darius David Dennis Derek
Diego Dmitri Dylan Eddie Eli Emeka Eric Ethan Evan Felix Finn Frank Fred Gabriel Gary George Gordon Graham Greg Hank
Harry Hassan Hector Henry Hiro Hugo Ian Isaac Ivan Jack Jacob Jake Jamal James Jason Javier Jeff Jerry Jim Joe John
Jonah Jorge Josh Juan Julian Keith Kenji Kevin Kofi Kyle Larry Leo Liam Logan Louis Lucas Luis Luke Malik Marco Marcus
Mark Martin Mason Mateo Matt Max Michael Miguel Mike Nathan Neil Nick Noah Oliver Omar Oscar Owen Pablo Patrick Paul
Pedro Peter Phil Rafael Raj Ralph Ravi Ray Richard Robert Roger Ron Ryan Sam Scott Sean Simon Stan Steve Tariq Ted Theo
Thomas Tim Toby Tom Tony Trevor Tyler Victor Vincent Walter Wei Will Xavier Yusuf Zach"""
FEMININE = {"he": "she", "him": "her", "his": "her", "himself": "herself", "He": "She", "His": "Her"}
SPELT = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen twenty"""
TENS = {30: "thirty", 40: "forty", 50: "fifty", 60: "sixty", 70: "seventy", 80: "eighty", 90: "ninety"}
NUMBER_WORDS = dict(enumerate(SPELT.split())) | TENS
INSTRUCTIONS = [
    "{} Think step by step.", "{}\nLet's think step by step.", "{} Show your work.",
    "{}\n\nExplain your reasoning, then give the final number.", "{}\nWork it out and put the answer on the last line.",
    "{}\nPlease reason step by step.", "Solve this problem step by step.\n{}", "Solve the following math problem: {}",
    "Can you help me with my homework? {}", "Question: {}\nAnswer:",
    "Answer the question below, showing each calculation.\n\n{}", "Solve it and end with the final answer.\n\n{}",
]  # fmt: skip


def draw_number(rng: random.Random, slot: re.Match[str], spelling_chance: float) -> str:
    """A number from the slot's range, in words only where it stands free: not as in $5, 5% or 5.50."""
    number = rng.randrange(int(slot[1]), int(slot[2]) + 1, int(slot[3] or 1))
    before, after = slot.string[: slot.start()], slot.string[slot.end() :]
    if before.endswith(" ") and after.startswith(" ") and rng.random() < spelling_chance and number in NUMBER_WORDS:
        return NUMBER_WORDS[number]
    return f"{number:,}" if number >= 10_000 else str(number)


def fill(rng: random.Random, template: str) -> str:
    chosen: list[str] = []

    def choose(slot: re.Match[str]) -> str:
        chosen.append(rng.choice(slot[1].split("|")))
        return chosen[-1]

    text = ALTERNATIVES.sub(choose, template)
    text = re.sub(r"#(\d)", lambda slot: chosen[int(slot[1]) - 1], text)
    spelling_chance = 0 if "=" in text else rng.choice([0, 0, 0.3, 0.8])
    text = re.sub(r"\{(\d+)-(\d+)(?:/(\d+))?\}", lambda slot: draw_number(rng, slot, spelling_chance), text)
    women = WOMEN.split()
    names = dict(zip("ABC", rng.sample(women + MEN.split(), 3), strict=True))
    if "@A" in text and names["A"] in women:
        text = re.sub(r"\w+", lambda word: FEMININE.get(word[0], word[0]), text)
    text = re.sub(r"(?<!@)\b([Aa]) (?=[aeio]|um|\$?(?:8|1[18]\b))(?!one|and )", r"\1n ", text)
    return re.sub(r"@([ABC])", lambda slot: names[slot[1]], text)


def word_problems(rng: random.Random, count: int) -> list[str]:
    return [fill(rng, template) for template in deal(rng, read_lines("maths*.txt"), count)]


def patchwork_problems(rng: random.Random, count: int) -> list[str]:
    """Problems spliced from two or three templates. No two are alike, so the drafter learns to copy, not recall."""
    templates = [re.split(r"(?<=\.) (?=[A-Z@])", each) for each in read_lines("maths-[0-9].txt") if "#" not in each]
    stories = [sentences for sentences in templates if len(sentences) > 1]
    problems = []
    for _ in range(count):
        first, middle, last = rng.sample(stories, 3)
        aside = rng.sample(middle[:-1], rng.randint(0, 1))
        problems.append(fill(rng, " ".join([first[0], *aside, *last[-rng.randint(2, 3) :]])))
    return problems


def maths_prompts(rng: random.Random, problems: list[str]) -> list[str]:
    """The problems, about half with an instruction."""
    return [rng.choice(INSTRUCTIONS).format(problem) if rng.random() < 0.5 else problem for problem in problems]
