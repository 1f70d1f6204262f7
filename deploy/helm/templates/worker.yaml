{{- $worker := .Values.worker }}
{{- $tls := .Values.server.tlsSecret }}
{{- $labels := include "muster.labels" (list . "worker") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $worker.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum .Values.config }}
    spec:
      {{- include "muster.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $worker.drainSeconds 10 }}
      nodeSelector: {{ toJson $worker.nodeSelector }}
      tolerations: {{ toJson $worker.tolerations }}
      # bubblewrap makes namespaces, and mounts a /proc of its own. The pod has a user namespace for that.
      hostUsers: false
      securityContext:
        fsGroup: 10001
        seccompProfile: {type: Unconfined}
        appArmorProfile: {type: Unconfined}
      containers:
        - name: worker
          image: {{ required "set worker.image" $worker.image | quote }}
          args: [worker]
          env:
            - {name: MUSTER_CONFIG, value: /etc/muster/config/muster.toml}
            - {name: MUSTER_SERVER, value: "{{ if $tls }}https://{{ end }}{{ .Release.Name }}.{{ .Release.Namespace }}.svc:50051"}
            - {name: MUSTER_DRAIN, value: "{{ int $worker.drainSeconds }}s"}
            - name: MUSTER_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $worker.secret | quote }}, key: token}
            {{- if $tls }}
            - {name: MUSTER_TLS_CA, value: /etc/muster/tls/ca.crt}
            {{- end }}
            {{- include "muster.telemetry" . | nindent 12 }}
            {{- include "muster.env" $worker.env | nindent 12 }}
          resources: {{ toJson $worker.resources }}
          securityContext:
            {{- include "muster.unprivileged" . | nindent 12 }}
            procMount: Unmasked
          volumeMounts:
            - {name: config, mountPath: /etc/muster/config}
            - {name: home, mountPath: /var/lib/muster}
            - {name: tmp, mountPath: /tmp}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/muster/tls}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if $tls }}
        # Never the private key.
        - {name: tls, secret: {secretName: {{ $tls | quote }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
