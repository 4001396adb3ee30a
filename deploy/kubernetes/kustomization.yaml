apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [models.yaml, triton.yaml, gateway.yaml]
# Set newName to where you pushed each image.
images:
  - {name: detectd, newName: detectd, newTag: 0.1.0}
  - {name: detectd-gpu, newName: detectd-gpu, newTag: 0.1.0}
