# docs/operating.md says how to make the two secrets that these need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shufflebox
resources:
  - coordinator.yaml
  - workers.yaml
  - autoscaler.yaml
images:
  - name: shufflebox
    newName: shufflebox # Wherever you pushed it.
    newTag: 0.1.0
