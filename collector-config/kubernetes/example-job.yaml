# Two nodes of eight devices. The image is yours: CANN, torch_npu, train.py and otel-ascend.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: registry.example.org/train:1.0
          command: [otel-ascend, run, --out=/recording, --]
          args:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=8
            - --node-rank=$(NODE_RANK)
            - --master-addr=train-0.train
            - train.py
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: JOB_NAME
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: OTEL_ASCEND_RUN_ID, value: $(NAMESPACE).$(JOB_NAME)}
            # host.name is the node, not the pod, so that a rank and its device's alerts match.
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: host.name=$(NODE_NAME),k8s.node.name=$(NODE_NAME),k8s.pod.name=$(POD_NAME),k8s.namespace.name=$(NAMESPACE)
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: http://node-collector.otel-ascend.svc:4317
          resources:
            limits: {huawei.com/Ascend910: 8}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: recording, mountPath: /recording}
      volumes:
        - name: shared-memory
          emptyDir: {medium: Memory}
        - name: recording # make it a shared volume, and `otel-ascend report` sees the whole job
          emptyDir: {}
