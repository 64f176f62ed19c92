// The built-in kinds that controllers use most. Any other is an object of the same shape.

export const ConfigMap = { apiVersion: "v1", kind: "ConfigMap", plural: "configmaps" };
export const Namespace = { apiVersion: "v1", kind: "Namespace", plural: "namespaces" };
export const Node = { apiVersion: "v1", kind: "Node", plural: "nodes" };
export const PersistentVolumeClaim = {
  apiVersion: "v1",
  kind: "PersistentVolumeClaim",
  plural: "persistentvolumeclaims",
};
export const Pod = { apiVersion: "v1", kind: "Pod", plural: "pods" };
export const Secret = { apiVersion: "v1", kind: "Secret", plural: "secrets" };
export const Service = { apiVersion: "v1", kind: "Service", plural: "services" };
export const ServiceAccount = { apiVersion: "v1", kind: "ServiceAccount", plural: "serviceaccounts" };
export const DaemonSet = { apiVersion: "apps/v1", kind: "DaemonSet", plural: "daemonsets" };
export const Deployment = { apiVersion: "apps/v1", kind: "Deployment", plural: "deployments" };
export const StatefulSet = { apiVersion: "apps/v1", kind: "StatefulSet", plural: "statefulsets" };
export const CronJob = { apiVersion: "batch/v1", kind: "CronJob", plural: "cronjobs" };
export const Job = { apiVersion: "batch/v1", kind: "Job", plural: "jobs" };
export const Event = { apiVersion: "events.k8s.io/v1", kind: "Event", plural: "events" };
export const Ingress = { apiVersion: "networking.k8s.io/v1", kind: "Ingress", plural: "ingresses" };
