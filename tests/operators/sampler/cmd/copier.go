package main

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const finalizer = "example.com/sampler"

var samplesAdopted = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "sampler_adopted_total"}, []string{"group"})

func init() { metrics.Registry.MustRegister(samplesAdopted) }

// copier gives each ConfigMap with the label `sample` a Secret that says what it has found. The ConfigMap's key `do`
// asks for more.
type copier struct {
	client.Client
	clientset  kubernetes.Interface
	cache      cache.Cache
	controller controller.Controller
	recorder   events.EventRecorder
	facts      map[string]string

	// These show whether one reconcile's memory is the next one's.
	process         string
	ordinals        map[string]int
	reconciles      map[string]int
	requeued        time.Time
	watchesAccounts bool
}

func (c *copier) setUp(ctx context.Context, mgr ctrl.Manager) (err error) {
	c.cache, c.recorder, c.ordinals = mgr.GetCache(), mgr.GetEventRecorder("sampler"), map[string]int{}
	c.reconciles = map[string]int{}
	byGroup := func(object client.Object) []string { return []string{object.(*corev1.ConfigMap).Data["group"]} }
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.ConfigMap{}, "group", byGroup); err != nil {
		return err
	}
	isSample := predicate.NewPredicateFuncs(func(object client.Object) bool { return object.GetLabels()["sample"] != "" })
	c.controller, err = ctrl.NewControllerManagedBy(mgr).Named("Copier").
		For(&corev1.ConfigMap{}, builder.WithPredicates(isSample)).Owns(&corev1.Secret{}).Build(c)
	return err
}

func (c *copier) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	sample := &corev1.ConfigMap{}
	if err := c.Get(ctx, request.NamespacedName, sample); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !sample.DeletionTimestamp.IsZero() {
		leftovers := []client.DeleteAllOfOption{client.InNamespace(sample.Namespace), client.MatchingLabels{"of": sample.Name}}
		if err := c.DeleteAllOf(ctx, &corev1.Secret{}, leftovers...); err != nil {
			return ctrl.Result{}, err
		}
		controllerutil.RemoveFinalizer(sample, finalizer)
		return ctrl.Result{}, c.Update(ctx, sample)
	}
	found := maps.Clone(c.facts)
	if err := c.do(ctx, sample, found); err != nil {
		return ctrl.Result{}, err
	}
	var result ctrl.Result
	if c.reconciles[sample.Name]++; sample.Data["do"] == "requeue once" {
		if c.reconciles[sample.Name] == 1 {
			c.requeued, result.RequeueAfter = time.Now(), 3*time.Second
		}
		found["requeued"] = strconv.FormatBool(time.Since(c.requeued) > 2900*time.Millisecond)
	}
	if controllerutil.AddFinalizer(sample, finalizer) {
		if err := c.Update(ctx, sample); err != nil {
			return ctrl.Result{}, err
		}
		samplesAdopted.WithLabelValues(sample.Data["group"]).Inc()
		c.recorder.Eventf(sample, nil, corev1.EventTypeNormal, "Adopted", "Adopt", "it is now a sample")
	}

	var peers corev1.ConfigMapList
	if err := c.List(ctx, &peers, client.InNamespace(sample.Namespace), client.MatchingFields{"group": sample.Data["group"]}); err != nil {
		return ctrl.Result{}, err
	}
	found["peers"] = strconv.Itoa(len(peers.Items))
	for _, entry := range sample.ManagedFields {
		found["managed-by-"+entry.Manager] = string(entry.Operation)
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: sample.Namespace, Name: sample.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, c, secret, func() error {
		secret.Labels, secret.Annotations = map[string]string{"of": sample.Name}, found
		return ctrl.SetControllerReference(sample, secret, c.Scheme())
	})
	return result, err
}

func (c *copier) do(ctx context.Context, sample *corev1.ConfigMap, found map[string]string) error {
	switch sample.Data["do"] {
	case "fail":
		return errors.New("it was told to fail")
	case "give up":
		return reconcile.TerminalError(errors.New("it was told to give up"))
	case "panic":
		panic("it was told to panic")
	case "exit":
		os.Exit(3)
	case "count":
		if c.ordinals[sample.Name] == 0 {
			c.ordinals[sample.Name] = len(c.ordinals) + 1
		}
		found["process"], found["ordinal"] = c.process, strconv.Itoa(c.ordinals[sample.Name])
	case "fetch":
		// An SDK's client has a transport of its own.
		response, err := (&http.Client{Transport: &http.Transport{}}).Get(sample.Data["url"])
		if err != nil {
			return err
		}
		found["fetched"] = response.Status
		return response.Body.Close()
	case "read a log":
		_, err := c.clientset.CoreV1().Pods(sample.Namespace).GetLogs(sample.Name, &corev1.PodLogOptions{Container: "absent"}).DoRaw(ctx)
		found["log"] = string(apierrors.ReasonForError(err))
	case "account":
		if !c.watchesAccounts {
			c.watchesAccounts = true
			sameName := &handler.TypedEnqueueRequestForObject[*corev1.ServiceAccount]{}
			if err := c.controller.Watch(source.Kind(c.cache, &corev1.ServiceAccount{}, sameName)); err != nil {
				return err
			}
		}
		accounts := c.clientset.CoreV1().ServiceAccounts(sample.Namespace)
		account, err := accounts.Get(ctx, sample.Name, metav1.GetOptions{})
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		// A clientset sends this as protobuf.
		account.Labels = map[string]string{"seen": "true"}
		_, err = accounts.Update(ctx, account, metav1.UpdateOptions{})
		return err
	}
	return nil
}
