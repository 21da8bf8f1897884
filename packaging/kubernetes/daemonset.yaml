# `heapsnoop serve` on every node. See docs/fleet.md.
apiVersion: v1
kind: Namespace
metadata:
  name: heapsnoop
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: heapsnoop
  namespace: heapsnoop
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: heapsnoop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: heapsnoop}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9479"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: heapsnoop
          image: heapsnoop  # yours, built from packaging/Containerfile
          args: [serve, "--listen=0.0.0.0:9479"]
          ports:
            - {name: http, containerPort: 9479}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          # No CPU limit: while heapsnoop is throttled, it cannot pause a target that is over budget.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN     # load BPF, place uprobes, open mapped files
                - SYS_PTRACE    # reach other processes through /proc
                - DAC_OVERRIDE  # and those of other users
                - SYS_NICE      # pause a target on time on a busy node
            # The default profiles keep a container from other processes' memory.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
            # Without propagation it would hold on to the root of every container that has ended.
            - name: containers
              mountPath: /run/containerd/io.containerd.runtime.v2.task
              readOnly: true
              mountPropagation: HostToContainer
      volumes:
        # For memory limits.
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # For the names of pods. docs/usage.md has the paths of other runtimes.
        - name: containers
          hostPath: {path: /run/containerd/io.containerd.runtime.v2.task, type: DirectoryOrCreate}
---
# Profiles name the code of every pod, and `serve` asks for no password.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: heapsnoop
  namespace: heapsnoop
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
