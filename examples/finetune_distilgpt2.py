"""Fine-tunes distilgpt2 with Hugging Face's Trainer. It knows nothing of otel-ascend.

pip install torch transformers accelerate
otel-ascend run -- python examples/finetune_distilgpt2.py --text my-corpus.txt
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

parser = argparse.ArgumentParser(description="Fine-tunes a small language model.")
parser.add_argument("--model", default="distilbert/distilgpt2", help="A hub name or a folder.")
parser.add_argument("--text", type=Path, help="Default: Python's built-in help on statements.")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--length", type=int, default=64, help="Tokens in a sample.")
parser.add_argument("--out", default="finetuned", help="The folder for checkpoints.")
parser.add_argument("--resume", action="store_true", help="Go on from the last checkpoint.")
options = parser.parse_args()

text = options.text.read_text("utf-8") if options.text else topics["compound"]
ids = AutoTokenizer.from_pretrained(options.model)(text, verbose=False)["input_ids"]
starts = range(0, len(ids) - options.length, options.length)
samples = [dict.fromkeys(("input_ids", "labels"), ids[i : i + options.length]) for i in starts]

arguments = TrainingArguments(
    options.out,
    max_steps=options.steps,
    per_device_train_batch_size=2,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=10,
    save_steps=10,
    save_total_limit=1,
    disable_tqdm=True,
    report_to="none",
)
model = AutoModelForCausalLM.from_pretrained(options.model)
Trainer(model, arguments, train_dataset=samples[2:], eval_dataset=samples[:2]).train(options.resume)
