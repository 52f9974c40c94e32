# Two nodes of a Kubernetes cluster run the NeMo job of nemo.yaml.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: llama-8b
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          nodeSelector:
            cloud.google.com/gke-accelerator: nvidia-h100-80gb
          containers:
            - name: pytorch
              image: nvidia/nemo:24.07
              command: [bash, -c]
              args:
                - |
                  export WORKERS=4
                  torchrun megatron_gpt_pretraining.py --config-path=. --config-name=nemo \
                    model.data.num_workers=$WORKERS
              resources:
                limits:
                  nvidia.com/gpu: 8
                  memory: 900Gi
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 64Gi}
