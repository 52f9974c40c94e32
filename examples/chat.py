"""A first try of a model, as its card on the hub suggests. willfit reads this file, and does not run it."""

from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("Qwen/Qwen3-8B")
model = AutoModelForCausalLM.from_pretrained("Qwen/Qwen3-8B", dtype="auto").to("cuda")
question = tokenizer("Why is the sky blue?", return_tensors="pt").to("cuda")
print(tokenizer.decode(model.generate(**question, max_new_tokens=400)[0]))
