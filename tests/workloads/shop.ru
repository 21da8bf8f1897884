# A small Rack service, which leaks once it is asked for /leak.
require "json"

class Shop
  RECEIPTS = []

  def call(env)
    remember if env["PATH_INFO"] == "/leak"
    [200, {"content-type" => "application/json"}, [JSON.generate(orders)]]
  end

  def orders
    Array.new(50) { |i| {id: i, name: "order #{i}", price: i / 7.0} }
  end

  def remember
    RECEIPTS << "receipt " * 4000 # the leak
  end
end

run Shop.new
