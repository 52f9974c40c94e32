#!/bin/bash
ROWS=${1:-4}
export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
cd "$(dirname "$0")"
python train.py \
  --rows "$ROWS" 2>&1 | tee train.log
