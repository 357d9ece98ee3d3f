# A patch for the four services and the job. Kustomize ignores its kind and name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Kubernetes would add variables such as RETOMA_RECEPTION_PORT, in among the settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: retoma
          image: retoma
          envFrom:
            - configMapRef: {name: retoma}
            # Any further secret settings, such as RETOMA_WEBHOOKS.
            - secretRef: {name: retoma-app, optional: true}
          env:
            - name: RETOMA_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: retoma, key: RETOMA_DATABASE_URL}
            # Absent where Kafka takes a client certificate.
            - name: RETOMA_KAFKA_USERNAME
              valueFrom:
                secretKeyRef: {name: retoma, key: RETOMA_KAFKA_USERNAME, optional: true}
            - name: RETOMA_KAFKA_PASSWORD
              valueFrom:
                secretKeyRef: {name: retoma, key: RETOMA_KAFKA_PASSWORD, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: files, mountPath: /etc/retoma, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: files
          secret: {secretName: retoma-files, defaultMode: 288} # 0440
        - name: tmp
          emptyDir: {}
