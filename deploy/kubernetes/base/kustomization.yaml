apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - migrate.yaml
  - reception.yaml
  - processor.yaml
  - contingency.yaml
  - pendency.yaml

labels:
  - pairs: {app.kubernetes.io/name: retoma}
    includeSelectors: true

# An overlay adds RETOMA_KAFKA. A change here renames the map, which restarts the pods.
configMapGenerator:
  - name: retoma
    literals:
      - RETOMA_KAFKA_TLS=true
      - RETOMA_KAFKA_CA=/etc/retoma/ca.crt
      - PGSSLMODE=verify-full
      - PGSSLROOTCERT=/etc/retoma/ca.crt

patches:
  - path: every-pod.yaml
    target: {kind: Deployment|Job}
  - path: every-service.yaml
    target: {kind: Deployment}
