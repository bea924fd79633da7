# A Service that each site answers by itself, with the name of one of its nodes.
apiVersion: v1
kind: Service
metadata:
  namespace: default
  name: hello
  annotations: {apps.kubeedge.io/service-topology: range-nodegroup}
spec:
  selector: {app: hello}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: default, name: hello}
spec:
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      nodeSelector: {edgeproxy.io/joined: "true"}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 2
      containers:
        - name: hello
          image: busybox:1.37
          command: [sh, -c, "cd /tmp; echo $NODE_NAME >index.html; exec httpd -f -p 8080"]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          readinessProbe:
            httpGet: {port: 8080}
            periodSeconds: 5
            timeoutSeconds: 10
          securityContext: {runAsUser: 65534}
