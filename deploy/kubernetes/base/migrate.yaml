# The services start beside it, and are not ready until it has run.
apiVersion: batch/v1
kind: Job
metadata:
  name: retoma-migrate
spec:
  # A job cannot be changed, so it must be gone before the next version is applied.
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      containers:
        - name: retoma
          args: [migrate]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
