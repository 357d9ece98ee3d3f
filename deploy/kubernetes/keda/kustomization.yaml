apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - processor.yaml

patches:
  # Otherwise each `kubectl apply` would undo the scaling.
  - target: {kind: Deployment, name: retoma-processor}
    patch: |
      - {op: remove, path: /spec/replicas}
