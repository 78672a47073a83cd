# A study on Kubernetes, with KubeRay 1.5.1 or later.
#   1. Build the repository's Dockerfile, push it, and put its name in `image` below.
#   2. kubectl create secret generic bmcount-s3 --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   3. Edit the entrypoint, and: kubectl apply -f rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: bmcount
spec:
  # `device=cuda` makes the study request a GPU although the cluster starts without one.
  entrypoint: >-
    bmcount run shanghai-a --address auto
    --set data.path=s3://my-bucket/shanghaitech/part_A
    --set resources.device=cuda --set resources.wait_seconds=1800
    --out s3://my-bucket/studies/shanghai-a
  backoffLimit: 3  # after the loss of the head, the command starts again and continues the study
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # the Dockerfile's RAY_VERSION
    authOptions: {mode: token}  # Ray's head does not start without a token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # keeps trials off the head
        object-store-memory: "200000000"
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            - name: head
              image: &image registry.example.com/bmcount:0.1.0
              envFrom:
                - secretRef: {name: bmcount-s3}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams:
          object-store-memory: "200000000"
        template:
          spec:
            securityContext: {fsGroup: 1000}
            containers:
              - name: worker
                image: *image
                envFrom:
                  - secretRef: {name: bmcount-s3}
                volumeMounts:
                  - {name: cache, mountPath: /cache}
                resources:  # each trial that shares the GPU needs one core and 3 GiB
                  requests: {cpu: "6", memory: 24Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: "1"}
            volumes:
              - name: cache  # a copy of the dataset, and 3 bytes for each of its pixels
                emptyDir: {sizeLimit: 90Gi}
