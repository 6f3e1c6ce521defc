{{- $name := include "minikafka.name" . }}
{{- $domain := include "minikafka.domain" . }}
{{- $protocol := include "minikafka.protocol" . }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) }}
{{- $voters := list }}
{{- $servers := list }}
{{- range until (int (min .Values.voters .Values.replicas)) }}
{{- $voters = append $voters (printf "%d@%s-%d.%s:9093" . $name . $domain) }}
{{- $servers = append $servers (printf "%s-%d.%s:9093" $name . $domain) }}
{{- end }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := list $name $service (printf "%s.svc" $service) (printf "%s.svc.%s" $service .Values.clusterDomain) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "minikafka.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ .Values.replicas }}
  # No pod is ready before most voters run. Updates still go one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "minikafka.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "minikafka.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      automountServiceAccountToken: false
      # Their variables would begin with MINIKAFKA_, and count as settings.
      enableServiceLinks: false
      # Longer than controlled.shutdown.max.wait.ms and the handover together.
      terminationGracePeriodSeconds: 90
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      {{- if eq .Values.spreading "required" }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "minikafka.selector" . | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "minikafka.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: minikafka
          image: {{ printf "%s:%v" .Values.image.repository (include "minikafka.tag" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          {{- with .Values.bucket.secretName }}
          envFrom:
            - secretRef: { name: {{ . | quote }} }
          {{- end }}
          args:
            - node
            - --set=node.id=hostname
            - --set=log.dirs=/data/log
            - --set=controller.quorum.voters={{ join "," $voters }}
            - --set=controller.quorum.bootstrap.servers={{ join "," $servers }}
            - --set=listeners=CLIENT://:9092,CONTROLLER://:9093
            - --set=advertised.listeners=CLIENT://$(POD_NAME).{{ $domain }}:9092,CONTROLLER://$(POD_NAME).{{ $domain }}:9093
            - --set=listener.security.protocol.map=CLIENT:{{ $protocol }},CONTROLLER:{{ $protocol }}
            - --set=console.mode={{ include "minikafka.consoleMode" . }}
            - --set=console.allowed.hosts={{ join "," (concat $hosts .Values.console.allowedHosts) }}
            {{- if .Values.tls.secretName }}
            - --set=ssl.keystore.location=/tls/node.pem
            - --set=ssl.truststore.location=/tls/ca.pem
            {{- end }}
            {{- if .Values.passwords.secretName }}
            - --set=cluster.secret.location=/passwords/cluster-secret
            - --set=first.admin.password.location=/passwords/admin-password
            - --set=authorizer.class.name=StandardAuthorizer
            {{- end }}
            {{- range $key, $value := pick .Values.bucket "url" "endpoint" "region" }}
            {{- if $value }}
            - {{ printf "--set=remote.storage.%s=%s" $key $value | quote }}
            {{- end }}
            {{- end }}
            {{- if eq (toString .Values.bucket.instanceRole) "true" }}
            - --set=remote.storage.instance.role=true
            {{- end }}
            {{- range $key, $value := .Values.settings }}
            - {{ printf "--set=%s=%s" $key (include "minikafka.value" $value) | quote }}
            {{- end }}
          ports:
            - { name: client, containerPort: 9092 }
            - { name: controller, containerPort: 9093 }
          # Recovery of a large log may take long.
          startupProbe:
            httpGet: { path: /healthz, port: client, scheme: {{ $scheme }} }
            periodSeconds: 1
            failureThreshold: 1800
          livenessProbe:
            httpGet: { path: /healthz, port: client, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Updates and the disruption budget go by this, so it must mean that the next pod may stop.
          readinessProbe:
            httpGet: { path: /readyz/caught-up, port: client, scheme: {{ $scheme }} }
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            {{- range list "tls" "passwords" }}
            {{- if (get $.Values .).secretName }}
            - { name: {{ . }}, mountPath: /{{ . }}, readOnly: true }
            {{- end }}
            {{- end }}
      volumes:
        {{- range list "tls" "passwords" }}
        {{- if (get $.Values .).secretName }}
        - name: {{ . }}
          secret: { secretName: {{ (get $.Values .).secretName | quote }}, defaultMode: 288 }
        {{- end }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.storage.size }} }
