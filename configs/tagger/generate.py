"""Writes the made-up travel requests that tagger.cntk reads, with a tag for each word.

A place or a day has its role from a cue that comes before it in some phrases and after it in others, so a tagger has to
read in both directions.
"""

import argparse
import random
from pathlib import Path

PLACES = [f"place{number}" for number in range(60)]
DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
# For each tag, the words that can have it and the phrases in which they stand.
ROLES = {
    "origin": (PLACES, ["from _", "out of _", "with _ as the start", "and _ is where i board"]),
    "destination": (PLACES, ["to _", "into _", "with _ as the end", "and _ is where i stay"]),
    "stop": (PLACES, ["via _", "through _", "with _ as the break", "and _ is where i change"]),
    "outward": (DAYS, ["leaving on _", "with _ as the start", "on _ going out"]),
    "return": (DAYS, ["returning on _", "with _ as the end", "on _ going back"]),
}
OPENINGS = ["i need a train", "find a flight", "book two seats", "show the fares", "is there a bus"]
TAGS = ["none", *ROLES]
TEXTS = [*OPENINGS, *PLACES, *DAYS, *(phrase for _, phrases in ROLES.values() for phrase in phrases)]
WORDS = sorted({word for text in TEXTS for word in text.split()} - {"_"})
SETS = {"train.ctf": 4000, "test.ctf": 500}


def sentence(chance: random.Random) -> list[tuple[str, str]]:
    tagged = [(word, "none") for word in chance.choice(OPENINGS).split()]
    for tag in chance.sample(list(ROLES), chance.randint(1, 4)):
        fillers, phrases = ROLES[tag]
        words = chance.choice(phrases).split()
        tagged += [(chance.choice(fillers), tag) if word == "_" else (word, "none") for word in words]
    return tagged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, nargs="?", default=Path("data/tagger"), help="default: %(default)s")
    target = parser.parse_args().target
    target.mkdir(parents=True, exist_ok=True)
    chance = random.Random(0)
    for name, count in SETS.items():
        with (target / name).open("w") as file:
            for number in range(count):
                for word, tag in sentence(chance):
                    print(f"{number} |words {WORDS.index(word)}:1 |tags {TAGS.index(tag)}:1 |# {word} {tag}", file=file)
        print(f"{target / name}: {count} sentences, {len(WORDS)} different words, {len(TAGS)} tags")


if __name__ == "__main__":
    main()
