package controllerruntime

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/wasihttp"
)

// The build gives the program a kubeconfig and a pod's variables with this server and this token.
const (
	apiServer = "kubernetes.default.svc"
	token     = "kubegraft"
)

func isHome(config *rest.Config) bool {
	return strings.TrimSuffix(config.Host, ":443") == "https://"+apiServer
}

// RoundTrip takes the place of every http.Transport's. It turns the Kubernetes API's requests into the host's, and has
// the host send any other.
func RoundTrip(transport *http.Transport, request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		defer request.Body.Close()
	}
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	if request.URL.Hostname() != apiServer {
		if setting := unmetSetting(transport, request); setting != "" {
			return nil, plugin.refuse("it sends a request with %s at %s, and the host makes a plugin's connections", setting, callSite())
		}
		plugin.currentCall(request.Method + " " + request.URL.Host)
		return wasihttp.Transport{}.RoundTrip(request)
	}
	code := http.StatusOK
	body, err := serveAPI(request)
	var refusal *host.Error
	if errors.As(err, &refusal) && refusal.Code != 0 {
		code, body = refusal.Code, mustJSON(statusOf(refusal))
	} else if err != nil {
		return nil, err
	}
	return &http.Response{
		Status:        fmt.Sprint(code, " ", http.StatusText(code)),
		StatusCode:    code,
		Header:        http.Header{"Content-Type": {"application/json"}},
		Body:          io.NopCloser(bytes.NewReader(body)),
		ContentLength: int64(len(body)),
		Request:       request,
	}, nil
}

// unmetSetting names what the transport would do for the connection's security, and the host would not.
func unmetSetting(transport *http.Transport, request *http.Request) string {
	if transport.Proxy != nil {
		if proxy, _ := transport.Proxy(request); proxy != nil {
			return "a proxy"
		}
	}
	switch config := transport.TLSClientConfig; {
	case config == nil || request.URL.Scheme != "https":
		return ""
	case len(config.Certificates) > 0 || config.GetClientCertificate != nil:
		return "a client certificate"
	case config.RootCAs != nil && !config.RootCAs.Equal(x509.NewCertPool()),
		config.VerifyConnection != nil, config.VerifyPeerCertificate != nil:
		return "its own check of the server's certificate"
	default:
		return ""
	}
}

func statusOf(refusal *host.Error) metav1.Status {
	status := metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure,
		Code:     int32(refusal.Code),
		Reason:   metav1.StatusReason(strings.Replace(refusal.Reason, "KindNotServed", "NotFound", 1)),
		Message:  refusal.Message,
	}
	// A Status is of use without its details.
	_ = json.Unmarshal(refusal.Details, &status.Details)
	return status
}

func notFound(format string, args ...any) error {
	return &host.Error{Code: http.StatusNotFound, Reason: "NotFound", Message: fmt.Sprintf(format, args...)}
}

// forbidden answers a request that was refused.
func forbidden(err error) error {
	if !plugin.setup.isDone {
		// func main could exit over the error, with a message that has lost the reason.
		select {}
	}
	return &host.Error{Code: http.StatusForbidden, Reason: "Forbidden", Message: err.Error()}
}

// path is what the URL of a request for objects names.
type path struct {
	apiVersion, namespace, plural, name, subresource string
}

// parsePath returns false for a path that names no objects.
func parsePath(text string) (parsed path, ok bool) {
	parts := strings.Split(strings.Trim(text, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parsed.apiVersion, parts = parts[1], parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parsed.apiVersion, parts = parts[1]+"/"+parts[2], parts[3:]
	default:
		return parsed, false
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		parsed.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	parsed.plural, parsed.name, parsed.subresource = parts[0], parts[1], parts[2]
	return parsed, true
}

func serveAPI(request *http.Request) ([]byte, error) {
	credentials := cmp.Or(request.Header.Get("Authorization"), "Bearer "+token)
	if credentials != "Bearer "+token || request.Header.Get("Impersonate-User") != "" {
		return nil, forbidden(plugin.refuse("it acts as another user at %s, and a plugin has only its own account", callSite()))
	}
	path, namesObjects := parsePath(request.URL.Path)
	switch root, _, _ := strings.Cut(strings.TrimPrefix(request.URL.Path, "/"), "/"); {
	case root == "healthz" || root == "livez" || root == "readyz":
		// The host waits out an API server that is down.
		return []byte("ok"), nil
	case root != "api" && root != "apis" && root != "version":
		return nil, forbidden(plugin.refuse("it asks for %s at %s, and a plugin gets only objects and discovery", request.URL.Path, callSite()))
	case path.plural == "selfsubjectaccessreviews":
		return reviewOwnAccess(request)
	case !namesObjects:
		document, err := plugin.discover(strings.TrimSuffix(request.URL.Path, "/"))
		if document == nil && err == nil {
			err = notFound("the cluster does not serve %s", request.URL.Path)
		}
		return document, err
	}
	if request.URL.Query().Get("watch") == "true" {
		return nil, forbidden(plugin.refuse("it watches %s at %s with a client of its own, and a plugin can watch only "+
			"through the manager's cache", path.plural, callSite()))
	}
	// An unanswered question must not hide a request that could never be made.
	isSetupRead, what := plugin.isSetupRead(request, path), request.Method+" "+request.URL.Path
	if !isSetupRead {
		plugin.currentCall(what)
	}
	served, err := plugin.findResource(path.apiVersion, func(it resource) bool { return it.Plural == path.plural })
	if err != nil {
		return nil, err
	} else if served == nil {
		return nil, notFound("the cluster does not serve %s in %s", path.plural, path.apiVersion)
	}
	body, err := readBody(request)
	if err != nil {
		return nil, err
	}
	adapted := newAPIRequest(request, path, served, body)
	if isSetupRead {
		return plugin.readInSetup(adapted)
	}
	adapted.call = plugin.currentCall(what)
	return adapted.send()
}
