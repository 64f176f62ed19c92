package kubegrafttest_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/kubegrafttest"
	"kubegraft.io/kubegraft/state"
)

type (
	labelled = kubegraft.Metadata
	request  = kubegraft.AdmissionRequest[labelled]
)

var (
	pods       = kubegraft.NewResource[labelled]("v1", "Pod", "pods")
	namespaces = kubegraft.NewResource[labelled]("v1", "Namespace", "namespaces")
)

func object(namespace, name string, labels ...string) *labelled {
	result := &labelled{ObjectMeta: kubegraft.ObjectMeta{Namespace: namespace, Name: name}}
	for _, label := range labels {
		result.SetLabel(label, "yes")
	}
	return result
}

// signing sets a label, and warns with its name so that a test sees each call.
func signing(name, denial string) kubegraft.AdmitFunc[labelled] {
	return func(_ context.Context, r *request) (kubegraft.Verdict, error) {
		if r.Object != nil {
			r.Object.SetLabel(name, "yes")
		}
		return kubegraft.Verdict{Denial: denial, Warnings: []string{name}}, nil
	}
}

func TestOnlyTheWebhooksThatMatchAreCalled(t *testing.T) {
	webhooks := []kubegraft.Webhook{
		{Name: "plain"},
		{Name: "delete", Operations: []kubegraft.Operation{kubegraft.Delete}},
		{Name: "status", Subresource: "status"},
		{Name: "web", ObjectSelector: "web in (yes)"},
		{Name: "guarded", NamespaceSelector: "guarded"},
		{Name: "named", NamespaceSelector: "kubernetes.io/metadata.name=other"},
	}
	for i := range webhooks {
		webhooks[i].Handler = pods.Validator(signing(webhooks[i].Name, ""))
	}
	webhooks = append(webhooks, kubegraft.Webhook{Name: "own", Handler: namespaces.Validator(signing("own", "")), NamespaceSelector: "guarded"})
	host := kubegrafttest.New(t, kubegraft.Manifest{Webhooks: webhooks})
	kubegrafttest.Add(host, namespaces, object("", "safe", "guarded"))

	plain := object("team", "a")
	for _, c := range []struct {
		resource kubegraft.Resource[labelled]
		request  request
		want     string
	}{
		{pods, request{Operation: kubegraft.Create, Object: plain}, "plain"},
		{pods, request{Operation: kubegraft.Delete, OldObject: plain}, "delete"},
		{pods, request{Operation: kubegraft.Update, Subresource: "status", OldObject: plain, Object: plain}, "status"},
		{pods, request{Operation: kubegraft.Update, OldObject: object("team", "a", "web"), Object: plain}, "plain web"},
		{pods, request{Operation: kubegraft.Create, Object: object("safe", "a")}, "plain guarded"},
		{pods, request{Operation: kubegraft.Create, Object: object("other", "a")}, "plain named"},
		{namespaces, request{Operation: kubegraft.Create, Object: object("", "a")}, ""},
		{namespaces, request{Operation: kubegraft.Create, Object: object("", "a", "guarded")}, "own"},
	} {
		admission, err := kubegrafttest.Admit(host, c.resource, c.request)
		if got := strings.Join(admission.Warnings, " "); err != nil || got != c.want {
			t.Errorf("called %q with the error %v, want %q", got, err, c.want)
		}
	}
}

func TestDefaultersComeFirstAndAreReinvokedIfTheyAsk(t *testing.T) {
	host := kubegrafttest.New(t, kubegraft.Manifest{Webhooks: []kubegraft.Webhook{
		{Name: "check", Handler: pods.Validator(signing("check", "")), ObjectSelector: "last"},
		{Name: "again", Handler: pods.Defaulter(signing("again", "")), ReinvocationPolicy: kubegraft.IfNeeded},
		{Name: "once", Handler: pods.Defaulter(signing("once", ""))},
		{Name: "last", Handler: pods.Defaulter(signing("last", "")), ReinvocationPolicy: kubegraft.IfNeeded},
	}})
	admission, err := kubegrafttest.AdmitCreate(host, pods, object("team", "a"))
	if err != nil || !slices.Equal(admission.Warnings, []string{"again", "once", "last", "again", "check"}) || len(admission.Object.Labels) != 3 {
		t.Errorf("got %+v and %v", admission, err)
	}
}

func TestTheFirstDenialStandsWithEveryWarning(t *testing.T) {
	host := kubegrafttest.New(t, kubegraft.Manifest{Webhooks: []kubegraft.Webhook{
		{Name: "a", Handler: pods.Validator(signing("a", "no"))},
		{Name: "b", Handler: pods.Validator(signing("b", ""))},
	}})
	admission, err := kubegrafttest.AdmitCreate(host, pods, object("team", "a"))
	if err != nil || admission.Reasons() != "no" || admission.Object != nil || !slices.Equal(admission.Warnings, []string{"a", "b"}) {
		t.Errorf("got %+v and %v", admission, err)
	}
}

func TestAWebhookOnlyReadsAndItsErrorFollowsTheFailurePolicy(t *testing.T) {
	for _, c := range []struct {
		use    func(context.Context) error
		policy kubegraft.FailurePolicy
		want   error
	}{
		{func(ctx context.Context) error { _, err := pods.List(ctx, "team"); return err }, kubegraft.Fail, nil},
		{func(ctx context.Context) error { return pods.Create(ctx, object("team", "b")) }, kubegraft.Fail, kubegraft.ErrForbidden},
		{func(ctx context.Context) error { return state.Set(ctx, "k", 1) }, "", kubegraft.ErrForbidden},
		{func(ctx context.Context) error { return state.Set(ctx, "k", 1) }, kubegraft.Ignore, nil},
	} {
		handler := pods.Validator(func(ctx context.Context, _ *request) (kubegraft.Verdict, error) {
			return kubegraft.Verdict{}, c.use(ctx)
		})
		host := kubegrafttest.New(t, kubegraft.Manifest{
			Webhooks: []kubegraft.Webhook{{Name: "a", Handler: handler, FailurePolicy: c.policy}},
			Rules:    []kubegraft.Rule{pods.Allow("*")},
		})
		admission, err := kubegrafttest.AdmitCreate(host, pods, object("team", "a"))
		if !errors.Is(err, c.want) || (admission.Object != nil) != (c.want == nil) {
			t.Errorf("got %+v and %v, want the error %v", admission, err, c.want)
		}
	}
}
