// Command sampler is an ordinary controller-runtime operator, which knows nothing of kubegraft. It does one of each
// thing that an adapter could get wrong.
package main

import (
	"context"
	"flag"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

var (
	namespace = flag.String("namespace", "", "the only namespace to watch")
	greeting  = flag.String("greeting", "", "what to write")
	probe     = flag.String("probe", "", "an API version to look for")
	early     = flag.String("early", "", "a ConfigMap to read before the manager starts")
	misuse    = flag.String("misuse", "", "something that no plugin can do")
	// It is read before main, as many operators do.
	flavor = os.Getenv("FLAVOR")
	// The linker can set it.
	lease = "sampler"
)

func check(err error, what string) {
	if err != nil {
		ctrl.Log.Error(err, "cannot "+what)
		os.Exit(1)
	}
}

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	config, err := rest.InClusterConfig()
	check(err, "find the cluster")
	clientset := kubernetes.NewForConfigOrDie(config)
	options := ctrl.Options{LeaderElection: true, LeaderElectionID: lease, HealthProbeBindAddress: ":8081"}
	if *namespace != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{*namespace: {}}
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	check(err, "make a manager")

	settings, err := os.ReadFile("/etc/sampler/settings")
	check(err, "read its settings")
	zone, err := time.LoadLocation("Asia/Kolkata")
	check(err, "load a time zone")
	facts := map[string]string{
		"greeting": *greeting, "flavor": flavor, "settings": string(settings), "zone": time.Unix(0, 0).In(zone).Format("15:04"),
	}
	if *probe != "" {
		_, err := clientset.Discovery().ServerResourcesForGroupVersion(*probe)
		check(client.IgnoreNotFound(err), "probe")
		facts["probed"] = strconv.FormatBool(!apierrors.IsNotFound(err))
	}
	if *early != "" {
		var found corev1.ConfigMap
		err := mgr.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: *namespace, Name: *early}, &found)
		check(client.IgnoreNotFound(err), "read its ConfigMap")
		_, err = clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		facts["early"] = found.Data["word"] + " " + string(apierrors.ReasonForError(err))
		for _, verb := range []string{"watch", "delete"} {
			review := &authorizationv1.SelfSubjectAccessReview{}
			review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: verb, Resource: "configmaps"}
			check(mgr.GetClient().Create(ctx, review), "review its access")
			facts["may-"+verb] = strconv.FormatBool(review.Status.Allowed)
		}
		check(clientset.Discovery().RESTClient().Get().AbsPath("/livez/ping").Do(ctx).Error(), "ping")
	}

	copier := &copier{Client: mgr.GetClient(), clientset: clientset, facts: facts, process: rand.String(8)}
	check(copier.setUp(ctx, mgr), "set up the copier")
	check(setUpTicks(mgr), "set up the ticks")
	check(setUpWebhooks(mgr), "set up the webhooks")

	switch *misuse {
	case "read":
		check(mgr.GetAPIReader().List(ctx, &corev1.SecretList{}), "read early")
	case "openapi":
		_, err := clientset.Discovery().OpenAPISchema()
		check(err, "get the schema")
	case "late-webhook":
		check(mgr.Add(manager.RunnableFunc(func(context.Context) error {
			mgr.GetWebhookServer().Register("/late", http.NotFoundHandler())
			return nil
		})), "add a webhook")
	case "listen":
		go func() { check(http.ListenAndServe("127.0.0.1:6060", nil), "serve") }()
	case "informer":
		check(mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			factory := informers.NewSharedInformerFactoryWithOptions(clientset, 0, informers.WithNamespace(*namespace))
			factory.Core().V1().ConfigMaps().Informer().Run(ctx.Done())
			return nil
		})), "add an informer")
	}
	check(mgr.Start(ctx), "run")
}
