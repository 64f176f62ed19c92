// Package controllerruntime runs a program that is written on controller-runtime as a plugin.
//
// No program imports it. `kubegraft build` lays it over the project, and has a few of controller-runtime's constructors
// call it. The program's own func main then runs as far as the manager's Start. Its builder, client, predicates, event
// handlers, workers and admission code all stay, and four things beneath them are the host's: the informers, the work
// queues, the connection to the API server, and the webhook server's port.
//
// Goroutines run only while the host is calling the plugin. So each call lets them run until all are blocked, and then
// asks for another call at the time of the next timer.
package controllerruntime
