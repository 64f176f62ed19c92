package sockaddr

import "errors"

var errNoRoutes = errors.New("a plugin has no network interface")

func NewRouteInfo() (routeInfo, error)                     { return routeInfo{}, errNoRoutes }
func (routeInfo) GetDefaultInterfaceName() (string, error) { return "", errNoRoutes }
