# The repository and its engines. The job fills the volume, and every Triton reads it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: detectd-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: detectd-add
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: add
          image: detectd:0.1.0
          args: [add, "hf:facebook/detr-resnet-50"]
          volumeMounts:
            - {name: models, mountPath: /data}
      containers:
        - name: build
          image: detectd-gpu:0.1.0
          args: [build]
          env:
            - {name: DETECTD_CACHE, value: /data/cache}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: models, mountPath: /data}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: detectd-models}
