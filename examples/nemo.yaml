# Pre-training of a model with Llama-3-8B's shapes, for NeMo 1's megatron_gpt_pretraining.py.
trainer:
  num_nodes: 2
  devices: 8
  precision: bf16
  max_steps: 100000
  val_check_interval: 1000
  limit_val_batches: 32

model:
  mcore_gpt: true
  transformer_engine: true
  megatron_amp_O2: true
  micro_batch_size: 1
  global_batch_size: 128
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 1
  sequence_parallel: true

  num_layers: 32
  hidden_size: 4096
  ffn_hidden_size: 14336
  num_attention_heads: 32
  num_query_groups: 8
  encoder_seq_length: 8192
  max_position_embeddings: ${.encoder_seq_length}
  override_vocab_size: 128256
  position_embedding_type: rope
  normalization: rmsnorm
  activation: fast-swiglu
  bias: false
  hidden_dropout: 0.0
  attention_dropout: 0.0
  share_embeddings_and_output_weights: false

  optim:
    name: mcore_distributed_optim

  data:
    seq_length: ${model.encoder_seq_length}
    num_workers: 2
    splits_string: 990,8,2
    data_prefix: [/data/corpus_text_document]
