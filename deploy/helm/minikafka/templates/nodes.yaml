{{- $name := include "minikafka.name" . }}
{{- $protocol := include "minikafka.protocol" . }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) }}
{{- $clientAuth := default .Values.tls.clientAuth (get .Values.settings "ssl.client.auth") | toString | lower }}
{{- /* The kubelet has no certificate. A listener with passwords asks for none. */}}
{{- $probesByCommand := and (eq $protocol "SSL") (eq $clientAuth "required") }}
{{- $external := .Values.external.domain }}
{{- if and $external (not (or .Values.passwords.secretName $probesByCommand .Values.external.allowAnonymous)) }}
{{- fail "external.domain would let anybody in: set passwords.secretName, tls.clientAuth=required or external.allowAnonymous" }}
{{- end }}
{{- if and $external (not (or .Values.tls.secretName .Values.external.allowPlaintext)) }}
{{- fail "external.domain would send logins and records in the clear: set tls.secretName or external.allowPlaintext" }}
{{- end }}
{{- $brokers := dict "name" $name "domain" (include "minikafka.domain" .) "service" (printf "%s-nodes" $name) "app" "minikafka" "first" 0 "count" .Values.replicas "isBroker" true "storage" .Values.storage "resources" .Values.resources }}
{{- $sets := list $brokers }}
{{- $voting := merge (dict "count" (min .Values.voters .Values.replicas)) $brokers }}
{{- $isSplit := gt (int .Values.controllers.replicas) 0 }}
{{- if $isSplit }}
{{- $own := printf "%s-ctl" (trunc 46 $name | trimSuffix "-") }}
{{- $voting = dict "name" $own "domain" (printf "%s.%s.svc.%s" $own .Release.Namespace .Values.clusterDomain) "service" $own "app" "minikafka-controller" "first" 1000 "count" .Values.controllers.replicas "storage" .Values.controllers.storage "resources" .Values.controllers.resources }}
{{- $sets = append $sets $voting }}
{{- end }}
{{- $voters := list }}
{{- $servers := list }}
{{- range until (int $voting.count) }}
{{- $id := add $voting.first . }}
{{- $address := printf "%s-%d.%s:9093" $voting.name $id $voting.domain }}
{{- $voters = append $voters (printf "%d@%s" $id $address) }}
{{- $servers = append $servers $address }}
{{- end }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := list $name $service (printf "%s.svc" $service) (printf "%s.svc.%s" $service .Values.clusterDomain) }}
{{- range $set := $sets }}
{{- with $ }}
{{- $selector := include "minikafka.selectorOf" (list $set.app .) }}
{{- $labels := printf "%s\n%s" $selector (include "minikafka.versionLabels" .) }}
{{- $port := ternary 9092 9093 (default false $set.isBroker) }}
{{- $ports := dict }}
{{- if $set.isBroker }}{{ $_ := set $ports "CLIENT" 9092 }}{{ end }}
{{- if not (and $isSplit $set.isBroker) }}{{ $_ := set $ports "CONTROLLER" 9093 }}{{ end }}
{{- if and $external $set.isBroker }}{{ $_ := set $ports "EXTERNAL" 9094 }}{{ end }}
{{- $listeners := list }}
{{- $advertised := list }}
{{- range $listener, $number := $ports }}
{{- $listeners = append $listeners (printf "%s://:%d" $listener $number) }}
{{- $advertised = append $advertised (printf "%s://$(POD_NAME).%s:%d" $listener (ternary $external $set.domain (eq $listener "EXTERNAL")) $number) }}
{{- end }}
{{- $volumes := list "data" }}
{{- $directories := list "/data/log" }}
{{- range untilStep 2 (add1 (default 1 $set.storage.volumes) | int) 1 }}
{{- $volumes = append $volumes (printf "data%d" .) }}
{{- $directories = append $directories (printf "/data%d/log" .) }}
{{- end }}
{{- $probe := dict "byCommand" $probesByCommand "port" $port "scheme" $scheme }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $set.name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $set.service }}
  replicas: {{ $set.count }}
  {{- with $set.first }}
  # The number in a pod's name is its node id.
  ordinals: { start: {{ . }} }
  {{- end }}
  # No pod is ready before most voters run. Updates still go one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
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
                matchLabels: {{- $selector | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      containers:
        - name: minikafka
          image: {{ printf "%s:%v" .Values.image.repository (include "minikafka.tag" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- if .Values.rackFromZone }}
            - name: ZONE
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" }
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.bucket.secretName }}
          envFrom:
            - secretRef: { name: {{ . | quote }} }
          {{- end }}
          args:
            - node
            - --set=node.id=hostname
            - --set=log.dirs={{ join "," $directories }}
            {{- if $isSplit }}
            - --set=process.roles={{ if $set.isBroker }}broker{{ else }}controller{{ end }}
            {{- end }}
            {{- if .Values.rackFromZone }}
            - --set=broker.rack=$(ZONE)
            {{- end }}
            - --set=controller.quorum.voters={{ join "," $voters }}
            - --set=controller.quorum.bootstrap.servers={{ join "," $servers }}
            - --set=listeners={{ join "," $listeners }}
            - --set=advertised.listeners={{ join "," $advertised }}
            - --set=listener.security.protocol.map=CLIENT:{{ $protocol }},CONTROLLER:{{ $protocol }}{{ if $external }},EXTERNAL:{{ $protocol }}{{ end }}
            - --set=console.mode={{ include "minikafka.consoleMode" . }}
            - --set=console.allowed.hosts={{ join "," (concat $hosts .Values.console.allowedHosts) }}
            {{- if .Values.tls.secretName }}
            - --set=ssl.keystore.location=/tls/node.pem
            - --set=ssl.truststore.location=/tls/ca.pem
            - --set=ssl.client.auth={{ $clientAuth }}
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
            {{- range $listener, $number := $ports }}
            - { name: {{ lower $listener }}, containerPort: {{ $number }} }
            {{- end }}
          # Recovery of a large log may take long.
          startupProbe:
            {{ include "minikafka.probe" (list $probe "/healthz" "--alive") }}
            periodSeconds: 1
            failureThreshold: 1800
          livenessProbe:
            {{ include "minikafka.probe" (list $probe "/healthz" "--alive") }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Updates and the disruption budget go by this, so it must mean that the next pod may stop.
          readinessProbe:
            {{ include "minikafka.probe" (list $probe "/readyz/caught-up" "--caught-up") }}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 3
          resources: {{- toYaml $set.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            {{- range $volumes }}
            - { name: {{ . }}, mountPath: /{{ . }} }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
            {{- range list "tls" "passwords" }}
            {{- if (get $.Values .).secretName }}
            - { name: {{ . }}, mountPath: /{{ . }}, readOnly: true }
            {{- end }}
            {{- end }}
      volumes:
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- range list "tls" "passwords" }}
        {{- if (get $.Values .).secretName }}
        - name: {{ . }}
          secret: { secretName: {{ (get $.Values .).secretName | quote }}, defaultMode: 288 }
        {{- end }}
        {{- end }}
  volumeClaimTemplates:
    {{- range $volumes }}
    - metadata:
        name: {{ . }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $set.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: { storage: {{ $set.storage.size }} }
    {{- end }}
{{- if not $set.isBroker }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $set.service }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - { name: controller, port: 9093 }
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $set.name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
