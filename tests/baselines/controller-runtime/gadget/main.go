// The webhooks of the gadget example on controller-runtime, with its default options, for the benchmarks.
package main

import (
	"flag"
	"log"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func main() {
	// controller-runtime adds --kubeconfig.
	options := webhook.Options{Host: "127.0.0.1"}
	flag.IntVar(&options.Port, "webhook-port", webhook.DefaultPort, "The port that serves the webhooks.")
	flag.StringVar(&options.CertDir, "webhook-cert-path", "", "The folder with tls.crt and tls.key.")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil)))
	if err := serve(options); err != nil {
		log.Fatal(err)
	}
}

func serve(options webhook.Options) error {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(v1.WithKind("Gadget"), &GadgetV1{})
	scheme.AddKnownTypes(v2, &Gadget{}, &GadgetList{})
	metav1.AddToGroupVersion(scheme, v2)

	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Scheme:        scheme,
		WebhookServer: webhook.NewServer(options),
		Metrics:       server.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	// This also serves /convert, since the scheme has a hub and a spoke.
	err = ctrl.NewWebhookManagedBy(manager, &Gadget{}).
		WithDefaulter(defaulter{}).
		WithValidator(validator{manager.GetClient()}).
		Complete()
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}
