"""Measures the readers on made-up corpora:  python benchmarks/readers.py {table,htk,parquet,vocabulary} [--gigabytes N]

`table` times the reader alone. The others train, and report the time until training starts, the share of reading
in the last epoch, and the peak of memory that is private to the process (Linux only).
"""

import argparse
import re
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

FRAME, CONTEXT, STATES = 39, 11, 2000
UTTERANCE, SEGMENT, UTTERANCES_PER_ARCHIVE = 500, 10, 1000
ROW_GROUP = 40_000
WORDS, CLASSES = 100_000, 300

SPEECH_JOB = f"""
SimpleNetworkBuilder = [
    layerSizes = {FRAME * CONTEXT}:1024*4:{STATES}
    trainingCriterion = CrossEntropyWithSoftmax; evalCriterion = ErrorPrediction
]
SGD = [ epochSize = 8192; minibatchSize = 256; learningRatesPerMB = 0.1; maxEpochs = 2 ]
"""


def make_table(folder, gigabytes, random):
    """As many rows and columns as MNIST, half of them zeros."""
    rows = random.integers(256, size=(1000, 785)) * random.integers(2, size=(1000, 785))
    rows[:, 0] %= 10
    (folder / "table.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows.tolist()) * 60)
    (folder / "labels.txt").write_text("\n".join(map(str, range(10))))
    return f"""reader = [
        file = "{folder}/table.txt"
        features = [ start = 1; dim = 784 ]; labels = [ labelMappingFile = "{folder}/labels.txt" ]
    ]"""


def make_htk(folder, gigabytes, random):
    frames = UTTERANCE * UTTERANCES_PER_ARCHIVE
    archive = (
        struct.pack(">iiHH", frames, 100_000, 4 * FRAME, 9) + random.random((frames, FRAME)).astype(">f4").tobytes()
    )
    starts = range(0, UTTERANCE * 100_000, SEGMENT * 100_000)
    segments = "".join(f"{start} {start + SEGMENT * 100_000} s{random.integers(STATES)}\n" for start in starts)
    with (folder / "a.scp").open("w") as script, (folder / "a.mlf").open("w") as labels:
        labels.write("#!MLF!#\n")
        for number in range(max(round(gigabytes * 1e9 / len(archive)), 1)):
            (folder / f"{number}.htk").write_bytes(archive)
            for first in range(0, frames, UTTERANCE):
                script.write(f"u{number}-{first}.mfc={number}.htk[{first},{first + UTTERANCE - 1}]\n")
                labels.write(f'"u{number}-{first}.lab"\n{segments}.\n')
    (folder / "states.txt").write_text("".join(f"s{state}\n" for state in range(STATES)))
    return f"""{SPEECH_JOB} reader = [
        readerType = HTKMLFReader; features = [ dim = {FRAME * CONTEXT}; scpFile = a.scp ]
        labels = [ labelDim = {STATES}; mlfFile = a.mlf; labelMappingFile = states.txt ]
    ]"""


def make_parquet(folder, gigabytes, random):
    import pyarrow as pa
    import pyarrow.parquet as pq

    values = random.random(ROW_GROUP * FRAME * CONTEXT, np.float32)
    features = pa.FixedSizeListArray.from_arrays(values, FRAME * CONTEXT)
    table = pa.table({"features": features, "labels": random.integers(STATES, size=ROW_GROUP)})
    pq.write_table(table, folder / "0.parquet", use_dictionary=False)
    content = (folder / "0.parquet").read_bytes()
    for number in range(1, round(gigabytes * 1e9 / len(content))):
        (folder / f"{number}.parquet").write_bytes(content)
    reader = f'readerType = ArrowReader; file = "*.parquet"; features = []; labels = [ labelDim = {STATES} ]'
    return f"{SPEECH_JOB} reader = [ {reader} ]"


def make_vocabulary(folder, gigabytes, random):
    (folder / "vocab.txt").write_text("".join(f"{id} 1 w{id} {id * CLASSES // WORDS}\n" for id in range(WORDS)))
    sentences = (WORDS ** random.random((20_000, 21))).astype(int).tolist()  # about Zipf's law
    text = "".join(" ".join(f"w{id}" for id in sentence) + "\n" for sentence in sentences)
    (folder / "text.txt").write_text(text * max(round(gigabytes * 1e9 / len(text)), 1))
    return f"""
    SimpleNetworkBuilder = [
        rnnType = CLASSLSTM; layerSizes = {WORDS}:64:64:{WORDS}; lookupTableOrder = 1
        vocabSize = {WORDS}; nbrClass = {CLASSES}
        trainingCriterion = ClassCrossEntropyWithSoftmax; evalCriterion = ClassCrossEntropyWithSoftmax
    ]
    SGD = [ epochSize = 40000; minibatchSize = 4096; learningRatesPerSample = 0.001; momentumPerMB = 0; maxEpochs = 2 ]
    reader = [
        readerType = LMSequenceReader; file = text.txt; wordclass = vocab.txt; nbruttsineachrecurrentiter = 0
        features = [ dim = 0 ]; labelIn = [ labelType = category ]; labels = [ labelType = nextWord ]
    ]"""


def time_reader(config):
    from dtrain.config import parse_text
    from dtrain.data import Epoch, ReaderContext, open_reader

    started = time.perf_counter()
    reader = open_reader(parse_text(config, "job").block("reader"), ReaderContext())
    loading, seconds = time.perf_counter() - started, []
    for number in range(5):
        started = time.perf_counter()
        count = sum(1 for _ in reader.minibatches(Epoch(number, 0, 32), ["features", "labels"]))
        seconds.append((time.perf_counter() - started) / count)
    print(f"loading {loading:.2f} s; {1e6 * np.median(seconds):.1f} us for a shuffled minibatch of 32 rows")


def time_training(folder, config):
    (folder / "job.cntk").write_text(f"command = train\ntraceLevel = 1\ntrain = [\nmodelPath = out/model\n{config}\n]")
    command = [
        sys.executable,
        "-m",
        "dtrain",
        "configFile=job.cntk",
        "makeMode=false",
        "numCPUThreads=1",
        "deviceId=-1",
    ]
    started, start_up, lines, sizes = time.perf_counter(), 0.0, [], []
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        watcher = threading.Thread(target=watch_memory, args=(job, sizes))
        watcher.start()
        for line in job.stdout:
            lines.append(line)
            if not start_up and line.startswith("Starting Epoch"):
                start_up = time.perf_counter() - started
        watcher.join()
    if job.returncode:
        sys.exit("".join(lines))
    reading, computing = map(float, re.findall(r"reading = ([\d.]+)s; computing = ([\d.]+)s", "".join(lines))[-1])
    share = reading / (reading + computing)
    print(f"start-up {start_up:.1f} s; reading {share:.1%} of a step; private memory {max(sizes) / 1e6:.0f} MB")


def watch_memory(job, sizes):
    """Mapped files do not count: the system shares their pages among ranks, and takes them back when it needs room."""
    with open(f"/proc/{job.pid}/status") as status:
        while found := re.search(r"RssAnon:\s*(\d+) kB", status.read()):
            sizes.append(1024 * int(found[1]))
            time.sleep(0.02)
            status.seek(0)
    job.wait()


def main():
    makers = {"table": make_table, "htk": make_htk, "parquet": make_parquet, "vocabulary": make_vocabulary}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=makers)
    parser.add_argument("--gigabytes", type=float, default=0.1, help="the size of the corpus, except for the table")
    parser.add_argument("--folder", help="where to make the corpus, which is removed afterwards")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        config = makers[arguments.corpus](Path(name), arguments.gigabytes, np.random.default_rng(0))
        if arguments.corpus == "table":
            time_reader(config)
        else:
            time_training(Path(name), config)


if __name__ == "__main__":
    main()
