{{- $server := .Values.server }}
{{- $labels := include "muster.labels" (list . "server") }}
{{- if not (or $server.tlsSecret $server.behindProxy) }}
{{- fail "tokens and secrets would cross the network in the clear; set server.tlsSecret, or state server.behindProxy=true" }}
{{- end }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $server.tlsSecret) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum .Values.config }}
        {{- with $server.metricsPort }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "{{ int . }}"
        {{- end }}
    spec:
      {{- include "muster.pod" . | nindent 6 }}
      securityContext:
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: server
          image: {{ required "set server.image" $server.image | quote }}
          args: [serve, --no-worker]
          envFrom:
            - secretRef: {name: {{ $server.secret | quote }}}
          env:
            - {name: MUSTER_CONFIG, value: /etc/muster/config/muster.toml}
            - {name: MUSTER_KEY_FILE, value: /etc/muster/key/key}
            - {name: MUSTER_PUBLIC_URL, value: {{ required "set server.publicUrl, which links start with" $server.publicUrl | quote }}}
            - name: MUSTER_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ $server.secret | quote }}, key: database-url}
            {{- if $server.tlsSecret }}
            - {name: MUSTER_TLS_CERT, value: /etc/muster/tls/tls.crt}
            - {name: MUSTER_TLS_KEY, value: /etc/muster/tls/tls.key}
            {{- else }}
            - {name: MUSTER_BEHIND_PROXY, value: "true"}
            {{- end }}
            {{- with $server.metricsPort }}
            - {name: MUSTER_METRICS_LISTEN, value: "0.0.0.0:{{ int . }}"}
            {{- end }}
            {{- include "muster.telemetry" . | nindent 12 }}
            {{- include "muster.env" $server.env | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 50051}
            {{- with $server.metricsPort }}
            - {name: metrics, containerPort: {{ int . }}}
            {{- end }}
          # A migration may take a while.
          startupProbe:
            httpGet: {path: /healthz, port: grpc, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: grpc, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: grpc, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # Until the Service has stopped sending it new connections.
            preStop:
              sleep: {seconds: 5}
          resources: {{ toJson $server.resources }}
          securityContext: {{- include "muster.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/muster/config}
            - {name: key, mountPath: /etc/muster/key}
            - {name: home, mountPath: /var/lib/muster}
            - {name: tmp, mountPath: /tmp}
            {{- if $server.tlsSecret }}
            - {name: tls, mountPath: /etc/muster/tls}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - name: key
          secret: {secretName: {{ $server.secret | quote }}, defaultMode: 0440, items: [{key: key, path: key}]}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if $server.tlsSecret }}
        - {name: tls, secret: {secretName: {{ $server.tlsSecret | quote }}, defaultMode: 0440}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
