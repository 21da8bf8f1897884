# Allocates on known lines. Each line of input names a scene, and is answered with JSON.
COUNT = Integer(ENV.fetch("OBJECT_COUNT"))
KEPT = []

Point = Struct.new(:x, :y)

module Store
  module Stock
    def restock
      KEPT << {a: 1} # module
    end
  end

  class Shelf
    include Stock
    @made = "before it has methods"

    def self.build
      KEPT << new # singleton
    end

    def fill
      KEPT << Point.new(1, 2) # method
    end

    def sweep
      [1].each { [2].each { KEPT << Array.new(7) } } # block
    end

    def match(text)
      /a/ =~ text
      KEPT << text * 30 # after a match
    end

    define_method(:stack) { KEPT << [self, self] } # defined
  end
end

def größe_測定
  KEPT << Object.new # not ASCII
end

eval("def long_method(a)\n#{"a += 1\n" * 400}KEPT << [a]\nend", nil, __FILE__, 1000)

def literals(same)
  x = same
  text = "literal" # string literal
  x = same
  pair = [1, 2] # array literal
  x = same
  table = {a: 1} # hash literal
  x = same
  "#{x}!" # last of its method
end

def evaluating = eval("Object.new", binding, __FILE__, 2000)

def produce
  COUNT.times { KEPT << Object.new } # fiber
  Fiber.yield
end

def in_thread
  COUNT.times { KEPT << Object.new } # thread
end

def known_lines
  shelf = Store::Shelf.new
  COUNT.times do
    Store::Shelf.build
    shelf.fill
    shelf.restock
    shelf.sweep
    shelf.stack
    größe_測定
    long_method(1)
    literals("a")
  end
  Fiber.new { produce }.resume
  Thread.new { in_thread }.join
  shelf.match("a")
  evaluating
  KEPT.size
end

def traced
  require "objspace"
  ObjectSpace.trace_object_allocations { known_lines }
  lines = KEPT.group_by { |object| ObjectSpace.allocation_sourceline(object) }
  lines.map { |line, objects| [line, objects.size, slot_size(objects[0])] }
end

def slot_size(object)
  Integer(ObjectSpace.dump(object)[/"slot_size":(\d+)/, 1] || 40)
end

def of_every_kind
  Array.new(COUNT / 20) do |i|
    [
      "text #{i}", "x" * (i % 700), :"symbol#{i}", 1e300 * i, 2**70 + i, i..i, i.to_r, Time.now,
      /#{i}/.match(i.to_s), proc { i }, binding, Class.new.new, Mutex.new, RuntimeError.new,
      Array.new(i % 100), {i => i}, Point.new(i), [i].each, Random.new(i), method(:p)
    ]
  end
end

def counted
  GC.stat(:total_allocated_objects).then do |before|
    of_every_kind
    GC.stat(:total_allocated_objects) - before
  end
end

# Ruby's own account of the stack, with a block of this size to find it by.
def mark(size)
  [String.new(capacity: size), caller_locations(0).map { |at| [at.label, at.path.to_s, at.lineno] }][1]
end

class Relay
  def self.start(size) = new.pass(size)
  def pass(size) = [size].map { |same| send(:missing, same) }[0]
  def method_missing(_, size) = {1 => size}.transform_values { |same| instance_eval { mark(same) } }[1]
end

def relayed
  Array.new(200) { Relay.start(61_000) }.last
end

def in_enumerator
  Enumerator.new { |results| results << mark(62_000) }.next
end

def descend(depth) = depth.zero? ? mark(63_000) : descend(depth - 1)

def deep = descend(300).size

def reused_addresses
  100.times do |i|
    holder = Module.new
    holder.module_eval("def self.once = String.new(capacity: #{64_000 + i})", "file#{i}.rb", i + 1)
    holder.once
    i.even? ? GC.start : GC.compact
  end
end

def with_extension
  require ENV.fetch("EXTENSION")
  busy = Thread.new { loop { Thread.pass } }
  through_c { through_c { mark(65_000) } }
  200.times { without_lock } # unlocked
  busy.kill.join
  sleep 0.02
  0
end

def compiled
  return false unless defined?(RubyVM::YJIT) && RubyVM::YJIT.enabled?
  RubyVM::YJIT.runtime_stats[:inline_code_size] > 0
end

def forked
  fork { in_child }
end

def in_child
  loop { String.new(capacity: 66_000) && sleep(0.005) } # child
end

$stdout.sync = true
puts "ready #{Process.pid}"
while (scene = $stdin.gets)
  puts send(scene.chomp).inspect
end
