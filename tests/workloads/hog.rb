# Keeps as many mebibytes of orders as each line of its input says. They need no malloc.
Order = Struct.new(:number)
$orders = nil

def load_orders(mebibytes)
  (mebibytes * 2**20 / 40).times { $orders = Order.new($orders) }
end

$stdout.sync = true
puts "ready #{Process.pid}"
while (line = gets)
  load_orders(line.to_i)
  puts "ok"
end
