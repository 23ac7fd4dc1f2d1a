"""Perplexity and next-token accuracy of a small language model, with Hugging Face's Trainer.

python examples/language_model.py [MODEL]

MODEL is a folder or a name on the Hugging Face Hub. The default is a download of 350 MB.
"""

import math
import sys
import tempfile

import transformers

import streammetrics as sm
from streammetrics.integrations.transformers import compute_metrics

TEXTS = [
    "The train to the coast leaves at seven in the morning, and it is usually on time.",
    "Water boils at a lower temperature on top of a mountain.",
    "She opened the door, looked down the street, and went back inside to get her coat.",
    "Thank you very much.",
    "The city council will vote on the new budget at the end of the month.",
    "If you have any questions, please let us know.",
]

name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
model = transformers.AutoModelForCausalLM.from_pretrained(name)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.eos_token

report = sm.Collection(
    {"perplexity": sm.Perplexity(), "top_1": sm.Accuracy(), "top_5": sm.TopKAccuracy(5)}
)
with tempfile.TemporaryDirectory() as folder:
    # Each batch is scored as it comes. Otherwise Trainer keeps some 50,000 logits for each token.
    arguments = transformers.TrainingArguments(
        folder, batch_eval_metrics=True, per_device_eval_batch_size=2, report_to="none"
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        # It pads the labels with -100, which then do not count.
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        compute_metrics=compute_metrics(report, shift=True),
    )
    results = trainer.evaluate([tokenizer(text) for text in TEXTS])

# Trainer's loss is a mean of its batches' means, so it changes with their size.
print(f"exp(eval_loss): {math.exp(results['eval_loss']):.4f}")
for key in report:
    print(f"{key}: {results[f'eval_{key}']:.4f}")
