# One model on two cards of one node. docs/deployment.md says what to change.
# This file passes Kubernetes' schemas. It has never been applied to a cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 1
  # The old pod serves until the new one has warmed up, so a rollout needs two spare cards.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: 7800 # Longer than the start-up probe allows.
  selector:
    matchLabels: {app.kubernetes.io/name: vllm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vllm}
    spec:
      runtimeClassName: habana # Habana's container runtime sets up the cards.
      hostIPC: true # The ranks of several cards need it.
      # Otherwise the Service below sets VLLM_PORT to a URL, and vLLM takes that for its own setting.
      enableServiceLinks: false
      # As process 1, a server that is still starting would not see SIGTERM.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      # The pause before SIGTERM, then --shutdown-timeout, then 30 seconds to release the cards.
      terminationGracePeriodSeconds: 170
      containers:
        - name: vllm
          image: registry.example.com/hpu-patches:0.1.0
          args:
            - /models/Qwen3-8B
            - --served-model-name=Qwen3-8B
            - --tensor-parallel-size=2
            - --max-model-len=8192
            - --max-num-seqs=64
            - --shutdown-timeout=120 # Open requests may finish. By default SIGTERM aborts them.
            - --port=8000
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Change this with the image, the model, its arguments or the buckets. Recipes that were
            # compiled under other settings load, and then crash.
            - name: RECIPE_KEY
              value: qwen3-8b-tp2-v1
            # The folder, whether to empty it at start-up, and its limit in megabytes.
            - name: PT_HPU_RECIPE_CACHE_CONFIG
              value: /recipes,false,16384
            - name: HABANA_LOGS
              value: /habana-logs
            - name: HF_HUB_OFFLINE
              value: "1"
          ports:
            - {name: http, containerPort: 8000}
          resources:
            # There is no limit on CPU, which would slow down loading and compiling.
            requests: {cpu: 16, memory: 96Gi, habana.ai/gaudi: 2, hugepages-2Mi: 8Gi}
            limits: {memory: 96Gi, habana.ai/gaudi: 2, hugepages-2Mi: 8Gi}
          # The port opens after warm-up. This allows two hours for it.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 480
          # A pod whose engine is stalled leaves the Service after about 90 seconds.
          readinessProbe:
            httpGet: {path: "/health_generate?timeout_s=30", port: http}
            periodSeconds: 10
            timeoutSeconds: 35
            failureThreshold: 3
          # A stall may pass, and a restart costs a whole warm-up. So only a dead server restarts.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          lifecycle:
            preStop:
              sleep: {seconds: 20} # Routers drop the pod before it stops taking requests.
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
            - {name: recipes, mountPath: /recipes, subPathExpr: $(RECIPE_KEY)}
            - {name: habana-logs, mountPath: /habana-logs, subPathExpr: $(POD_NAME)}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        # The workers' queues need more than the default of 64 MiB. It counts toward the memory limit.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 16Gi}
        # Both stay on the node: recipes suit only its software, and a fault's logs outlive the pod.
        - name: recipes
          hostPath: {path: /var/cache/hpu-recipes, type: DirectoryOrCreate}
        - name: habana-logs
          hostPath: {path: /var/log/habana-pods, type: DirectoryOrCreate}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app.kubernetes.io/name: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
